//! `data.follow = true`: a folder into which new files keep coming, each to be learnt once.
//!
//! A round is an epoch over some new files. A checkpoint holds the ledger of the files of all finished
//! rounds and what is left of the round under way, so each row is learnt once through any restart.

mod finished;
mod follower;
mod listing;
mod past;
mod position;
mod relearning;
mod resume;
mod round;
mod source;

pub(super) use source::FollowedFolder;

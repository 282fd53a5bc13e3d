//! One file or folder for each command, or family of commands.

pub mod check;
pub mod compare;
pub mod export;
pub mod gate;
mod importance;
pub mod inspect;
pub mod prepare;
pub mod recommend;
pub mod score;
pub mod serve;
pub mod train;

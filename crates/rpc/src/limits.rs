//! The sizes that both ends of a connection agree on.

/// The most that a process sends or takes in one message.
pub(crate) const MESSAGE_BYTES: usize = 1 << 30;
/// Large frames and windows let a step's tensors through in a few system calls.
pub(crate) const FRAME_BYTES: u32 = 1 << 20;
pub(crate) const WINDOW_BYTES: u32 = 64 << 20;

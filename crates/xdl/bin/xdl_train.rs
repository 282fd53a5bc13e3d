// Keeps freed memory, which the system's allocator would hand back and fault in again each step.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    xdl_kafka::install();
    xdl_cli::main_xdl_train()
}

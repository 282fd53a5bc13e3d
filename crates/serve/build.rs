fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/inference.proto");
    let files = protox::compile(["inference.proto"], ["proto"])?;
    let builder = tonic_prost_build::configure().bytes(".").build_client(false);
    Ok(builder.build_transport(false).compile_fds(files)?)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/cluster.proto");
    let files = protox::compile(["cluster.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().bytes(".").build_transport(false).compile_fds(files)?)
}

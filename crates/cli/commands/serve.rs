//! `xdl serve` and `xdl export`.

use std::net::TcpListener;
use std::path::Path;
use std::process::ExitCode;

use indicatif::HumanBytes;
use xdl_checkpoint::Checkpoint;
use xdl_predictor::Error;
use xdl_serve::{Server, Settings, Tls};

use crate::flags::{self, Export, Serve};
use crate::signals::Signals;
use crate::text;

const DEFAULT_HTTP: &str = "127.0.0.1:8080";
const DEFAULT_GRPC: &str = "127.0.0.1:8081";

fn bind(flag: &str, address: &str) -> Result<TcpListener, Error> {
    TcpListener::bind(address).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidInput => {
            Error::Usage(format!("{flag}: \"{address}\" is not HOST:PORT\n  help: for example, {flag} {DEFAULT_HTTP}"))
        }
        _ => Error::Other(format!(
            "cannot listen on {address}: {error}\n  help: give {flag} a free port, on an address of this machine"
        )),
    })
}

fn tls(chain: &Path, key: &Path) -> Result<Tls, Error> {
    Tls::new(&flags::read(chain)?, &flags::read(key)?).map_err(|error| {
        Error::Usage(format!(
            "cannot use {} and {} for TLS: {error}\n  help: give a certificate chain and its private key, both in PEM",
            chain.display(),
            key.display()
        ))
    })
}

pub fn serve(flags: Serve) -> Result<ExitCode, Error> {
    let signals = Signals::catch()?;
    let tls =
        flags.tls_cert.as_deref().zip(flags.tls_key.as_deref()).map(|(chain, key)| tls(chain, key));
    let (tls, http) =
        (tls.transpose()?, bind("--http", flags.http.as_deref().unwrap_or(DEFAULT_HTTP))?);
    let grpc = match bind("--grpc", flags.grpc.as_deref().unwrap_or(DEFAULT_GRPC)) {
        // Whoever starts a second server with --http alone has no use for gRPC.
        Err(error) if flags.http.is_some() && flags.grpc.is_none() => {
            tracing::warn!("gRPC is off: {error}");
            None
        }
        bound => Some(bound?),
    };
    let server = Server::new(Settings {
        checkpoint: flags.checkpoint,
        layer: flags.layer,
        watch: flags.watch,
        http,
        grpc,
        token: flags::token()?,
        tls,
        threads: flags.compute.threads(),
        isa: flags.compute.isa(),
        max_wait: flags.max_wait,
        client_timeout: flags.client_timeout,
    })?;
    signals.on_first(server.stopper());
    server.run()?;
    Ok(signals.exit_code().map_or(ExitCode::SUCCESS, ExitCode::from))
}

pub fn export(flags: Export) -> Result<(), Error> {
    let pool = flags.compute.pool()?;
    let [from, copy] = xdl_predictor::export(
        &flags.checkpoint,
        &flags.output,
        flags.precision,
        &flags.content,
        &pool,
    )?;
    let size = |checkpoint: &Checkpoint| {
        HumanBytes(checkpoint.manifest.files.iter().map(|file| file.bytes).sum())
    };
    let precision = flags.precision.name();
    text::print(format!(
        "exported {} ({}) to {} ({}, {precision})",
        from.folder,
        size(&from),
        copy.folder,
        size(&copy)
    ))
}

//! `xdl serve` and `xdl serve-tables`.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;
use std::process::ExitCode;

use xdl_batch::id::PARTITIONS;
use xdl_inference::{LoadOptions, ServingTables, Tables};
use xdl_net::{BindError, Tls, Token};
use xdl_rpc::{Port, Security, ServerPlace};
use xdl_serve::{Ranking, Server, Settings};
use xdl_table_server::{RemoteTables, TableSettings};

use crate::cluster_flags::check_hosts;
use crate::error::Error;
use crate::flags::{Serve, ServeTables};
use crate::secrets;
use crate::signals::Signals;

const DEFAULT_HTTP: &str = "127.0.0.1:8080";
const DEFAULT_GRPC: &str = "127.0.0.1:8081";

fn bind(
    flag: &str,
    address: &str,
    token: Option<&Token>,
    insecure: bool,
) -> Result<TcpListener, Error> {
    xdl_net::bind(address, token, insecure).map_err(|error| match error {
        BindError::NoToken(reachable) => Error::Usage(format!(
            "{flag} {reachable} can be reached from other machines, and there is no token\n  help: set XDL_TOKEN to a secret that the clients send, or pass --insecure on a network that you trust"
        )),
        BindError::Io(error) if error.kind() == ErrorKind::InvalidInput => Error::Usage(format!(
            "{flag}: \"{address}\" is not HOST:PORT\n  help: for example, {flag} {DEFAULT_HTTP}"
        )),
        BindError::Io(error) => Error::Failed(format!(
            "cannot listen on {address}: {error}\n  help: give {flag} a free port, on an address of this machine"
        )),
    })
}

fn tls(chain: &Path, key: &Path) -> Result<Tls, Error> {
    Tls::new(&secrets::read(chain)?, &secrets::read(key)?).map_err(|error| {
        Error::Usage(format!(
            "cannot use {} and {} for TLS: {error}\n  help: give a certificate chain and its private key, both in PEM",
            chain.display(),
            key.display()
        ))
    })
}

/// The addresses of each shard's replicas, from `A+B,C+D`.
fn shards(hosts: &[String]) -> Result<Vec<Vec<String>>, Error> {
    let mut shards = Vec::new();
    for entry in hosts.iter().filter(|entry| !entry.trim().is_empty()) {
        let replicas: Vec<_> = entry.split('+').map(String::from).collect();
        if replicas.iter().any(|address| address.trim().is_empty()) {
            return Err(Error::Usage(format!(
                "--ps-hosts: \"{entry}\" lacks an address beside a +\n  help: join a shard's replicas as in a:7000+b:7000"
            )));
        }
        shards.push(check_hosts(&replicas)?);
    }
    let first_replicas: Vec<_> = shards.iter().map(|replicas| replicas[0].clone()).collect();
    check_hosts(&first_replicas)?;
    let mut seen = HashSet::new();
    if let Some(address) = shards.iter().flatten().find(|&address| !seen.insert(address)) {
        return Err(Error::Usage(format!(
            "--ps-hosts: \"{address}\" is given twice\n  help: a table server holds one shard, so give each replica an address of its own"
        )));
    }
    Ok(shards)
}

/// This table server's position among its shard's replicas.
fn own_replica(flags: &ServeTables, replicas: usize) -> Result<usize, Error> {
    let shard = flags.task_index;
    match flags.replica {
        Some(replica) if replica < replicas => Ok(replica),
        None if replicas == 1 => Ok(0),
        Some(replica) => Err(Error::Usage(format!(
            "--replica is {replica}, and --ps-hosts gives shard {shard} {replicas} replica(s)\n  help: count from 0"
        ))),
        None => Err(Error::Usage(format!(
            "--ps-hosts gives shard {shard} {replicas} replicas\n  help: say which this is with --replica, from 0"
        ))),
    }
}

fn tables(flags: &Serve) -> Result<Box<dyn Tables>, Error> {
    if flags.ps_hosts.is_empty() {
        return Ok(Box::new(ServingTables::new(0..PARTITIONS)));
    }
    let tls = xdl_rpc::Certificates {
        identity: None,
        authority: secrets::read_optional(flags.tls_ca.as_deref())?,
    };
    let security = Security::new(secrets::tables_token()?.as_deref(), tls, false);
    Ok(Box::new(RemoteTables::new(&shards(&flags.ps_hosts)?, &security, flags.max_wait)?))
}

pub fn serve_tables(flags: ServeTables) -> Result<ExitCode, Error> {
    let _signals = Signals::catch()?;
    let shards = shards(&flags.ps_hosts)?;
    let index = flags.task_index;
    let servers = shards.len();
    let mut others = shards.get(index).cloned().ok_or_else(|| {
        Error::Usage(format!("--task-index is {index}, and --ps-hosts names {servers} server(s)\n  help: count from 0"))
    })?;
    let own = others.remove(own_replica(&flags, others.len())?);
    if flags.tls_cert.is_some() && flags.tls_ca.is_none() && !others.is_empty() {
        return Err(Error::Usage(
            "this table server has TLS, and would call its shard's other replicas without\n  help: give it the --tls-ca that `xdl serve` has".into(),
        ));
    }
    let tls = xdl_rpc::Certificates {
        identity: secrets::identity(flags.tls_cert.as_deref(), flags.tls_key.as_deref())?,
        authority: secrets::read_optional(flags.tls_ca.as_deref())?,
    };
    let security = Security::new(secrets::tables_token()?.as_deref(), tls, flags.insecure);
    let port = Port::bind(flags.listen.as_ref().unwrap_or(&own), &security)?;
    let settings = TableSettings {
        path: flags.checkpoint,
        place: ServerPlace { index, servers },
        other_replicas: others,
        security,
        pool: flags.compute.pool()?,
    };
    xdl_table_server::serve_tables(settings, port)?;
    // It has nothing to save, so a signal ends it at once.
    loop {
        std::thread::park();
    }
}

pub fn serve(flags: Serve) -> Result<ExitCode, Error> {
    let signals = Signals::catch()?;
    let tls =
        flags.tls_cert.as_deref().zip(flags.tls_key.as_deref()).map(|(chain, key)| tls(chain, key));
    let tls = tls.transpose()?;
    let token = secrets::token()?.as_deref().map(Token::new);
    let http_address = flags.http.as_deref().unwrap_or(DEFAULT_HTTP);
    let grpc_address = flags.grpc.as_deref().unwrap_or(DEFAULT_GRPC);
    let http = bind("--http", http_address, token.as_ref(), flags.insecure)?;
    let grpc = match bind("--grpc", grpc_address, token.as_ref(), flags.insecure) {
        // Whoever starts a second server with --http alone has no use for gRPC.
        Err(error) if flags.http.is_some() && flags.grpc.is_none() => {
            tracing::warn!("gRPC is off: {error}");
            None
        }
        bound => Some(bound?),
    };
    let ranking = flags.recommending.rank.clone().map(|checkpoint| Ranking {
        checkpoint,
        load: flags.recommending.rank_load_options(flags.code.allow_code),
        options: flags.recommending.rank_options(),
    });
    let server = Server::new(Settings {
        tables: tables(&flags)?,
        checkpoint: flags.checkpoint,
        options: LoadOptions {
            layer: flags.layer,
            allows_code: flags.code.allow_code,
            lookups: flags.side_tables.lookups,
            items: flags.recommending.items,
        },
        search: flags.search,
        ranking,
        watch: flags.watch,
        http,
        grpc,
        token,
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

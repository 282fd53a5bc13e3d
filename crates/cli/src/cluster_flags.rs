//! Which process this is, from the flags, then `TF_CONFIG`, then `JOB_COMPLETION_INDEX`.

use std::path::PathBuf;

use crate::error::Error;
use clap::{Args, ValueEnum, value_parser};
use serde_json::Value;
use xdl_rpc::{Certificates, Security};
use xdl_spec::{Mode, limits};

use crate::secrets;

/// Each holds at least one partition.
const MOST_SERVERS: usize = 256;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The number of workers. Alone, they are threads of this process [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=limits::WORKERS as i64))]
    workers: Option<u16>,
    /// Start this many model servers, and the workers, as child processes
    #[arg(long, value_name = "M", value_parser = value_parser!(u16).range(1..=MOST_SERVERS as i64))]
    servers: Option<u16>,
    /// Be one process of a cluster [default: from TF_CONFIG]
    #[arg(long, alias = "job_name", ignore_case = true)]
    job_name: Option<JobName>,
    /// Which server or worker, from 0 [default: from TF_CONFIG or JOB_COMPLETION_INDEX]
    #[arg(long, alias = "task_index", value_name = "I")]
    task_index: Option<usize>,
    /// Every server's address, in order [default: from TF_CONFIG]
    #[arg(long, alias = "ps_hosts", value_name = "HOST:PORT,...", value_delimiter = ',')]
    ps_hosts: Vec<String>,
    /// In place of --workers: only their number is used
    #[arg(
        long,
        alias = "worker_hosts",
        value_name = "HOST:PORT,...",
        value_delimiter = ',',
        conflicts_with = "workers"
    )]
    worker_hosts: Vec<String>,
    /// Where a server listens [default: its own entry in --ps-hosts], or a worker under Ako [default: a free port]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// Serve /metrics and gRPC health here. Child processes take the following ports too
    #[arg(long, value_name = "HOST:PORT")]
    pub metrics: Option<String>,
    /// Listen beyond loopback although XDL_TOKEN is not set, or for an all-reduce, which has no token
    #[arg(long)]
    insecure: bool,
    /// A server's certificate chain
    #[arg(long, value_name = "PEM", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// The private key for --tls-cert
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Use TLS, and trust servers whose certificates this authority has signed
    #[arg(long, value_name = "PEM")]
    tls_ca: Option<PathBuf>,
    /// This is a child of --servers: stdin is its listener, and stdout its line to the parent
    #[arg(long, hide = true)]
    pub supervised: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum JobName {
    #[value(alias = "ps")]
    Server,
    Worker,
}

impl JobName {
    pub fn name(self) -> &'static str {
        match self {
            JobName::Server => "server",
            JobName::Worker => "worker",
        }
    }
}

/// Which processes a command stands for.
#[derive(Debug, PartialEq, Eq)]
pub enum Topology {
    OneProcess { workers: usize },
    Children { workers: usize, servers: usize },
    Member(ClusterProcess),
}

#[derive(Debug, PartialEq, Eq)]
pub struct ClusterProcess {
    pub job: JobName,
    pub index: usize,
    pub addresses: Vec<String>,
    pub workers: usize,
}

fn usage(message: impl Into<String>) -> Error {
    Error::Usage(message.into())
}

/// The servers' addresses, trimmed.
pub fn check_hosts(given: &[String]) -> Result<Vec<String>, Error> {
    let all: Vec<_> =
        given.iter().map(|address| address.trim()).filter(|address| !address.is_empty()).collect();
    let has_port = |address: &str| {
        address.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty()
                && !host.contains('/')
                && port.parse::<u16>().is_ok_and(|port| port > 0)
        })
    };
    if all.is_empty() {
        return Err(usage(
            "a process of a cluster needs --ps-hosts\n  help: for example, --ps-hosts 127.0.0.1:7000",
        ));
    } else if all.len() > MOST_SERVERS {
        return Err(usage(format!(
            "the limits are {MOST_SERVERS} servers and {} workers",
            limits::WORKERS
        )));
    }
    match all
        .iter()
        .enumerate()
        .find(|(at, address)| !has_port(address) || all[..*at].contains(address))
    {
        Some((_, address)) if has_port(address) => {
            Err(usage(format!("--ps-hosts: \"{address}\" is given twice")))
        }
        Some((_, address)) => Err(usage(format!("--ps-hosts: \"{address}\" is not HOST:PORT"))),
        None => Ok(all.into_iter().map(String::from).collect()),
    }
}

/// What `TF_CONFIG` says.
#[derive(Default)]
struct TfConfig {
    job: Option<JobName>,
    index: Option<usize>,
    addresses: Vec<String>,
    workers: Option<usize>,
}

impl TfConfig {
    /// A chief is worker 0, and moves the other workers up by one.
    fn parse(text: &str) -> Result<TfConfig, Error> {
        let json: Value = serde_json::from_str(text)
            .map_err(|error| usage(format!("TF_CONFIG is not JSON: {error}")))?;
        let cluster =
            if json["cluster"].is_object() { &json["cluster"] } else { &json["sparseCluster"] };
        let hosts =
            |role: &str| cluster[role].as_array().into_iter().flatten().filter_map(Value::as_str);
        let chiefs = hosts("chief").chain(hosts("master")).count();
        let (job, first) = match json["task"]["type"].as_str().map(str::to_lowercase).as_deref() {
            None => (None, 0),
            Some("ps") => (Some(JobName::Server), 0),
            Some("chief" | "master") => (Some(JobName::Worker), 0),
            Some("worker") => (Some(JobName::Worker), chiefs),
            Some(other) => {
                return Err(usage(format!(
                    "TF_CONFIG names the role \"{other}\"\n  help: use ps, chief and worker only; the workers evaluate too"
                )));
            }
        };
        Ok(TfConfig {
            job,
            index: json["task"]["index"].as_u64().map(|index| first.saturating_add(index as usize)),
            addresses: hosts("ps").map(String::from).collect(),
            workers: Some(chiefs + hosts("worker").count())
                .filter(|&count| count > 0 && json["cluster"].is_object()),
        })
    }
}

impl ClusterFlags {
    /// `variable` reads the environment.
    pub fn topology(
        &self,
        mode: Mode,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Topology, Error> {
        let is_async = mode.is_async();
        let workers = self
            .workers
            .map(usize::from)
            .or(Some(self.worker_hosts.len()).filter(|&count| count > 0));
        let has_role =
            self.job_name.is_some() || self.task_index.is_some() || !self.ps_hosts.is_empty();
        if let Some(servers) = self.servers.filter(|_| !self.supervised) {
            if has_role || self.listen.is_some() {
                return Err(usage(
                    "--servers starts a whole cluster, and --job-name, --task-index, --ps-hosts and --listen are for a single process of a cluster\n  help: give one or the other",
                ));
            }
            return Ok(Topology::Children {
                workers: workers.unwrap_or(1),
                servers: servers.into(),
            });
        }
        let says_all = self.job_name.is_some()
            && self.task_index.is_some()
            && !self.ps_hosts.is_empty()
            && workers.is_some();
        let text = variable("TF_CONFIG").filter(|text| !says_all && !text.trim().is_empty());
        let tf = text.as_deref().map(TfConfig::parse).transpose()?.unwrap_or_default();
        if !has_role && tf.addresses.is_empty() && tf.workers.is_none_or(|count| count == 1) {
            if self.listen.is_some() || self.tls_ca.is_some() {
                return Err(usage(
                    "--listen and TLS are for a cluster\n  help: add --job-name, or leave them out",
                ));
            }
            return Ok(Topology::OneProcess { workers: workers.unwrap_or(1) });
        }

        let missing = |flag: &str| {
            usage(format!(
                "a process of a cluster needs {flag}\n  help: for example, --job-name worker --task-index 0 --ps-hosts 127.0.0.1:7000 --workers 2 --output runs/shared"
            ))
        };
        let job = self.job_name.or(tf.job).ok_or_else(|| missing("--job-name"))?;
        let from_job =
            || variable("JOB_COMPLETION_INDEX").and_then(|index| index.trim().parse().ok());
        let index = self
            .task_index
            .or(tf.index)
            .or_else(from_job)
            .ok_or_else(|| missing("--task-index"))?;
        let addresses = if self.ps_hosts.is_empty() { &tf.addresses } else { &self.ps_hosts };
        let addresses = check_hosts(addresses)?;
        let workers =
            workers.or(tf.workers).or(is_async.then_some(1)).ok_or_else(|| missing("--workers"))?;
        let listens = job == JobName::Server || mode.is_ako();
        let role = job.name();
        let count = match job {
            JobName::Server => addresses.len(),
            JobName::Worker if is_async => limits::WORKERS,
            JobName::Worker => workers,
        };
        if workers > limits::WORKERS {
            Err(usage(format!(
                "the limits are {MOST_SERVERS} servers and {} workers",
                limits::WORKERS
            )))
        } else if index >= count {
            Err(usage(format!(
                "--task-index: there is no {role} {index} among {count}; they count from 0"
            )))
        } else if !listens && self.listen.is_some() {
            Err(usage(
                "--listen is for servers, and for workers under Ako\n  help: other workers listen only with --metrics",
            ))
        } else if listens && self.tls_ca.is_some() && self.tls_cert.is_none() {
            Err(usage(format!(
                "a {role} that listens with --tls-ca needs --tls-cert and --tls-key"
            )))
        } else {
            Ok(Topology::Member(ClusterProcess { job, index, addresses, workers }))
        }
    }

    pub fn has_workers(&self) -> bool {
        self.workers.is_some() || !self.worker_hosts.is_empty()
    }

    pub fn security(&self) -> Result<Security, Error> {
        let tls = Certificates {
            identity: secrets::identity(self.tls_cert.as_deref(), self.tls_key.as_deref())?,
            authority: secrets::read_optional(self.tls_ca.as_deref())?,
        };
        Ok(Security::new(secrets::token()?.as_deref(), tls, self.insecure))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::flags::Train;

    fn start(flags: &str, is_async: bool, variables: &[(&str, &str)]) -> Result<Topology, String> {
        let flags = Train::parse_from(format!("xdl-train --model m {flags}").split_whitespace());
        let variable = |name: &str| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        };
        let mode = if is_async {
            Mode::Async { max_staleness: None, replicas: None, overlaps: false }
        } else {
            Mode::Sync { replicas_to_aggregate: None }
        };
        flags.cluster.topology(mode, variable).map_err(|error| error.to_string())
    }

    fn member(job: JobName, index: usize, workers: usize) -> Result<Topology, String> {
        Ok(Topology::Member(ClusterProcess {
            job,
            index,
            addresses: vec!["a:1".into(), "b:2".into()],
            workers,
        }))
    }

    #[test]
    fn flags_come_before_tf_config_and_that_before_the_jobs_index() {
        let full = r#"{"cluster": {"chief": ["c:1"], "ps": ["a:1", "b:2"], "worker": ["w:1", "w:2"]}, "task": {"type": "worker", "index": 1}}"#;
        let sparse = r#"{"sparseCluster": {"ps": ["a:1", "b:2"], "worker": {"7": "w:1"}}, "task": {"type": "worker", "index": 7}}"#;
        let both = [("TF_CONFIG", full), ("JOB_COMPLETION_INDEX", "0")];
        assert_eq!(
            start(
                "--job_name ps --task_index 1 --ps_hosts a:1,b:2 --worker_hosts x,y",
                false,
                &both
            ),
            member(JobName::Server, 1, 2)
        );
        assert_eq!(start("", false, &both), member(JobName::Worker, 2, 3));
        assert_eq!(start("", true, &[("TF_CONFIG", sparse)]), member(JobName::Worker, 7, 1));
        assert_eq!(
            start(
                "--job-name worker --ps-hosts a:1,b:2 --workers 4",
                false,
                &[("JOB_COMPLETION_INDEX", "3")]
            ),
            member(JobName::Worker, 3, 4)
        );
        assert_eq!(
            start("--workers 2", false, &both[1..]),
            Ok(Topology::OneProcess { workers: 2 })
        );
    }

    #[test]
    fn a_wrong_role_names_its_flag() {
        for (flags, says) in [
            ("--job-name worker --task-index 0 --workers 1", "needs --ps-hosts"),
            ("--job-name worker --task-index 2 --workers 2 --ps-hosts a:1", "no worker 2 among 2"),
            ("--job-name server --task-index 0 --workers 2 --ps-hosts a", "\"a\" is not HOST:PORT"),
            ("--servers 2 --job-name server", "one or the other"),
        ] {
            assert!(start(flags, false, &[]).unwrap_err().contains(says), "{flags}");
        }
    }
}

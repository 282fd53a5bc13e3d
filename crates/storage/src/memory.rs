//! How much memory this process may still take.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Bytes of memory.
pub struct MemoryUsage {
    pub used: u64,
    pub limit: u64,
}

/// What is in use, and the limit: the container's, this process's or the machine's.
pub fn memory_usage(given_limit: Option<u64>) -> Option<MemoryUsage> {
    let mut system = System::new().ok()?;
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing().with_memory(),
    );
    let process = system.process(pid)?;
    let machine = system.total_memory();
    let container =
        process.cgroup_limits().filter(|group| group.total_memory < given_limit.unwrap_or(machine));
    if let Some(group) = container {
        return Some(MemoryUsage { used: group.rss, limit: group.total_memory });
    }
    if let Some(limit) = given_limit {
        return Some(MemoryUsage { used: process.memory(), limit });
    }
    // A cluster's processes may share the machine.
    Some(MemoryUsage { used: machine.saturating_sub(system.available_memory()), limit: machine })
}

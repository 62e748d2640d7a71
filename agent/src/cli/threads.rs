//! The agent's threads and tasks. Each part that could hold up another has a thread of its own.

use std::{convert::Infallible, thread};

use anyhow::Context;
use tokio::{
    runtime::{Builder, Handle},
    task::JoinSet,
};

/// Starts a thread that runs tasks for as long as the process lives.
pub fn start(name: &str) -> anyhow::Result<Handle> {
    let runtime = Builder::new_current_thread().thread_name(name).enable_all().build()?;
    let handle = runtime.handle().clone();
    let run = move || runtime.block_on(std::future::pending::<()>());
    thread::Builder::new().name(name.into()).spawn(run).with_context(|| format!("cannot start the {name} thread"))?;
    Ok(handle)
}

/// The tasks that answers depend on. The first to end takes the agent with it, so that its leases run out.
#[derive(Default)]
pub struct EssentialTasks {
    tasks: JoinSet<anyhow::Result<Infallible>>,
}

impl EssentialTasks {
    pub fn start(&mut self, thread: &Handle, task: impl Future<Output = Infallible> + Send + 'static) {
        self.start_fallible(thread, async { Ok(task.await) });
    }

    pub fn start_fallible(
        &mut self,
        thread: &Handle,
        task: impl Future<Output = anyhow::Result<Infallible>> + Send + 'static,
    ) {
        self.tasks.spawn_on(task, thread);
    }

    pub async fn first_failure(&mut self) -> anyhow::Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => panic.into(),
            None => std::future::pending().await,
        }
    }
}

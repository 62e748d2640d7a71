//! The built agent, run on this machine in a way that changes nothing on it.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    process::{Child, Command},
    time::Duration,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::wait::eventually;

pub const NODE_NAME: &str = "worker-1";

/// `nodepulse ARGUMENTS`, with none of the user's settings and no way to the user's cluster.
pub fn nodepulse(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodepulse"));
    command.env_clear().env("KUBECONFIG", "/dev/null").args(arguments.split_whitespace());
    command
}

/// A running agent that loads no program. It is killed when this is dropped.
pub struct Agent {
    process: Child,
    admin: SocketAddr,
    folder: TempDir,
}

impl Agent {
    /// Starts an agent on these objects, and waits until it is ready.
    ///
    /// No Service may have a health port, since the agent would listen on it at every address of this machine.
    pub fn start(objects: &[Value]) -> Self {
        let folder = TempDir::new().unwrap();
        let manifests = folder.path().join("manifests.json");
        fs::write(&manifests, json!(objects).to_string()).unwrap();
        // A socket that is bound and does not listen keeps the port from other programs, and lets the agent have it.
        let reservation = TcpSocket::new_v4().unwrap();
        reservation.set_reuseaddr(true).unwrap();
        reservation.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let admin = reservation.local_addr().unwrap();

        let mut command = nodepulse(&format!(
            "run --node-name {NODE_NAME} --datapath userspace --log-format json --admin-addr {admin}"
        ));
        // With the default pin directory it would detach the programs of an agent that has run on this machine.
        command.arg("--manifests").arg(manifests).arg("--pin-dir").arg(folder.path().join("pins"));
        command.stderr(File::create(folder.path().join("log")).unwrap());
        let mut agent = Self { process: command.spawn().unwrap(), admin, folder };
        eventually("the agent is ready", Some("ok\n".to_owned()), || {
            assert_eq!(agent.process.try_wait().unwrap(), None, "the agent has exited: {}", agent.log());
            agent.get("/readyz").ok()
        });
        agent
    }

    /// The body of the admin API's response, whatever its status.
    pub fn get(&self, path: &str) -> io::Result<String> {
        let mut stream = TcpStream::connect(self.admin)?;
        stream.set_read_timeout(Some(Duration::from_secs(20)))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let (_head, body) = response.split_once("\r\n\r\n").ok_or(io::ErrorKind::InvalidData)?;
        Ok(body.to_owned())
    }

    /// What it has logged so far, as a JSON object on each line.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

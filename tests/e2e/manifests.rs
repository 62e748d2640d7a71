//! `--manifests`, from outside. The forms that files come in are tested beside the reader.

use std::{
    fs,
    io::Write,
    iter, mem,
    os::unix::fs::symlink,
    time::{Duration, Instant},
};

use nodepulse_lab::{Lab, eventually, objects::*, throughout};

use crate::{PORT, REFUSED, WITHOUT_PROXY, web, web_node};

const EXAMPLE: &str = include_str!("../../examples/web.yaml");

#[test]
fn a_broken_file_ends_a_starting_agent_and_leaves_a_running_one_its_last_good_state() {
    let lab = Lab::new();
    let node = lab.node();
    let broken = EXAMPLE.replace("30080", "300800");
    let path = lab.file("web.yaml", &broken);
    let flags = format!("--manifests {}", path.display());
    let check = || lab.lb.health_check(node.v4(30080));
    let message = format!("{}:9: spec.healthCheckNodePort: 300800 is not a port from 1 to 65535", path.display());
    assert!(node.start_agent(&flags).await_failure().contains(&message));
    assert!(
        node.start_agent("--manifests /run/absent").await_failure().contains("cannot read /run/absent: No such file")
    );

    fs::write(&path, EXAMPLE).unwrap();
    let agent = node.start_agent(&flags).ready();
    for (text, complaint) in [(broken.as_str(), message.as_str()), ("", "the file is now empty")] {
        fs::write(&path, text).unwrap();
        agent.await_log(complaint);
        throughout(Duration::from_millis(500), "the last good state", Ok((200, 2)), check);
    }
    assert!(agent.admin("/readyz?verbose").body.contains("sync: stale"));

    fs::write(&path, EXAMPLE.replacen("ready: true", "ready: false", 1)).unwrap();
    eventually("the repair is read", Ok((200, 1)), check);
    assert_eq!(agent.metric("watch_errors_total", &[]), 2.0);
}

#[test]
fn a_folder_is_followed_as_a_config_map_volume_changes_it() {
    let lab = Lab::new();
    let node = lab.node();
    let folder = lab.folder("volume");
    let publish = |version: &str, count| {
        fs::create_dir(folder.join(version)).unwrap();
        fs::write(folder.join(version).join("slice.json"), ready("web", count).to_string()).unwrap();
        symlink(version, folder.join("..next"))
            .and_then(|()| fs::rename(folder.join("..next"), folder.join("..data")))
            .unwrap();
    };
    publish("..v1", 1);
    symlink("..data/slice.json", folder.join("slice.json")).unwrap();
    fs::write(folder.join("README.md"), "not: [yaml").unwrap();
    fs::write(folder.join("values.yaml"), "replicas: 2").unwrap();
    let _agent = node.start_agent(&format!("--manifests {}", folder.display())).ready();
    let check = || lab.lb.health_check(node.v4(PORT));

    fs::create_dir(folder.join("more")).unwrap();
    fs::write(folder.join("more/web.YML"), service("web", PORT).to_string()).unwrap();
    eventually("a new file is read", Ok((200, 1)), check);
    publish("..v2", 4);
    eventually("the swap is noticed", Ok((200, 4)), check);
    fs::remove_file(folder.join("more/web.YML")).unwrap();
    eventually("a deleted file's objects go", REFUSED, check);
}

#[test]
fn an_edit_is_applied_though_its_first_read_fails() {
    let (lab, node) = web_node();
    let agent = node.agent(WITHOUT_PROXY);
    let limit = |descriptors: u32| node.host.sh(&format!("prlimit --pid {} --nofile={descriptors}:", agent.pid()));
    limit(3);
    node.set_manifests(&web(5));
    agent.await_log("Too many open files");
    limit(1024);
    eventually("the edit is applied", Ok((200, 5)), || lab.lb.health_check(node.v4(PORT)));
}

#[test]
fn a_file_that_keeps_changing_holds_up_no_other_and_is_not_read_half_written() {
    let lab = Lab::new();
    let node = lab.node();
    let folder = lab.folder("manifests");
    // So many that polling alone would take half a minute.
    (0..19_000).for_each(|n| fs::write(folder.join(format!("{n}.yaml")), "").unwrap());
    let write = |name: &str, text: String| fs::write(folder.join(name), text).unwrap();
    write("service.json", service("web", PORT).to_string());
    write("slice.json", ready("web", 1).to_string());
    let _agent = node.start_agent(&format!("--manifests {}", folder.display())).ready();

    let answer = || lab.lb.health_check(node.v4(PORT));
    // Gives the first new answer, and the longest time for which the unfinished file has rested.
    let edit_while_writing = || {
        write("service.json", service("web", PORT).to_string());
        write("slice.json", ready("web", 1).to_string());
        eventually("both files are read", Ok((200, 1)), answer);
        let (mut written_at, mut longest_rest) = (Instant::now(), Duration::ZERO);
        let mut unfinished = fs::File::create(folder.join("service.json")).unwrap();
        write("slice.json", ready("web", 3).to_string());
        let mut latest = Ok((200, 1));
        eventually("a file is read", true, || {
            latest = answer();
            let previous = mem::replace(&mut written_at, Instant::now());
            unfinished.write_all(b"# more is to come\n").unwrap();
            longest_rest = longest_rest.max(previous.elapsed());
            latest != Ok((200, 1))
        });
        (latest, longest_rest)
    };
    // A file that rests for a whole poll counts as finished, so an attempt in which this thread was held up shows no fault.
    let mut attempts = iter::repeat_with(edit_while_writing).take(10);
    let telling = attempts.find(|(answer, rest)| *answer == Ok((200, 3)) || *rest < Duration::from_millis(200));
    assert_eq!(telling.expect("the test is held up every time").0, Ok((200, 3)));
    eventually("the finished file is read", REFUSED, answer);
}

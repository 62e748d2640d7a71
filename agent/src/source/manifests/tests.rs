use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{Reader, files::FileIndex, parse};

const EXAMPLE: &str = include_str!("../../../../examples/web.yaml");

fn read(bytes: impl AsRef<[u8]>) -> Result<String, String> {
    parse(bytes.as_ref(), "worker-1").map(|changes| format!("{changes:?}"))
}

fn example_objects() -> Vec<Value> {
    serde_saphyr::from_multiple(EXAMPLE).unwrap()
}

#[test]
fn files_as_people_save_them_read_like_the_clean_one() {
    let clean = read(EXAMPLE).unwrap();
    assert!(
        clean.contains("Ok(30080)") && clean.contains("10.244.1.11") && clean.contains("remote_ready: 1"),
        "{clean}"
    );

    let objects = example_objects();
    let list = json!({ "apiVersion": "v1", "kind": "List", "metadata": { "resourceVersion": "" }, "items": objects });
    let typed = |object: &Value| {
        let mut item = object.clone();
        let fields = item.as_object_mut().unwrap();
        let (kind, version) = (fields.remove("kind").unwrap(), fields.remove("apiVersion"));
        json!({ "apiVersion": version, "kind": format!("{}List", kind.as_str().unwrap()), "items": [item] })
    };
    let indented = EXAMPLE.replace("\n---\n", "\n").replace('\n', "\n  ").replace("\n  apiVersion", "\n- apiVersion");
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let others =
        "kind: Deployment\napiVersion: apps/v1\n---\nkind: Service\napiVersion: serving.knative.dev/v1\nspec: 5\n---\n";
    let deep = format!(r#"{{"kind": "Job", "spec": {}{}}}"#, "[".repeat(200), "]".repeat(200));
    let variants: Vec<(&str, Vec<u8>)> = vec![
        ("CRLF", EXAMPLE.replace('\n', "\r\n").into()),
        ("a BOM", format!("\u{feff}{EXAMPLE}").into()),
        ("two files joined, each with a BOM", format!("\u{feff}{}", EXAMPLE.replace("---\n", "---\n\u{feff}")).into()),
        ("UTF-16, little-endian", utf16(&format!("\u{feff}{EXAMPLE}"), u16::to_le_bytes)),
        ("UTF-16, big-endian, without a BOM", utf16(EXAMPLE, u16::to_be_bytes)),
        ("Latin-1 in a comment", [b"# caf\xe9\n", EXAMPLE.as_bytes()].concat()),
        ("no final newline", EXAMPLE.trim_end().into()),
        ("empty documents", format!("---\n# nothing\n---\n{EXAMPLE}---\n...\n").into()),
        ("a directive", format!("%YAML 1.2\n---\n{EXAMPLE}").into()),
        ("a template of another kind", format!("kind: Job\nspec: {{{{ a }}\nspec: *b\n---\n{EXAMPLE}").into()),
        ("a list with a deep object of another kind", format!("[{deep},{}", &json!(objects).to_string()[1..]).into()),
        ("other kinds", format!("{others}{EXAMPLE}").into()),
        (
            "another node's Node",
            format!("{EXAMPLE}---\nkind: Node\nmetadata: {{name: b, annotations: {{nodepulse.io/drain: true}}}}")
                .into(),
        ),
        (
            "the default namespace, named",
            EXAMPLE.replace("metadata:\n", "metadata:\n  namespace: default\n  creationTimestamp: null\n").into(),
        ),
        (
            "an anchor",
            EXAMPLE.replacen("{ready: true}", "&ok {ready: true}", 1).replace(": {ready: true}", ": *ok").into(),
        ),
        ("a YAML list from kubectl", format!("apiVersion: v1\nkind: List\nitems:\n{indented}").into()),
        ("a JSON list", format!("{list:#}").into()),
        ("JSON indented with tabs", format!("{list:#}").replace("  ", "\t").into()),
        ("a JSON array", json!(objects).to_string().into()),
        ("JSON objects in a row", format!("{:#}\n{:#}\n", objects[0], objects[1]).into()),
        ("JSON objects as YAML documents", format!("{}\n---\n{}\n", objects[0], objects[1]).into()),
        ("the API's own lists", format!("{}\n{}", typed(&objects[0]), typed(&objects[1])).into()),
    ];
    for (what, bytes) in variants {
        assert_eq!(read(bytes).as_ref(), Ok(&clean), "{what}");
    }
}

#[test]
fn an_annotation_without_quotes_reads_like_one_with_them() {
    let with = |value: &str| {
        read(EXAMPLE.replacen(
            "metadata:\n",
            &format!("metadata:\n  annotations: {{nodepulse.io/assume-endpoints: {value}}}\n"),
            1,
        ))
    };
    assert_eq!(with("5"), with("\"5\""));
    assert!(with("5").unwrap().contains("assume_endpoints: Some(5)"));
}

#[test]
fn a_fault_names_its_line_and_cause() {
    for (from, to, start) in [
        ("30080", "\"30080\"", "9: spec.healthCheckNodePort: invalid type: string"),
        ("Local", "local", "8: spec.externalTrafficPolicy: \"local\" is not one of Cluster, Local"),
        ("name: web\nspec", "name: Web\"\nspec", "5: metadata.name: \"Web\\\"\" is not 1 to 63 lower-case"),
        ("10.244.1.11", "10.244.1", "29: endpoints[1].addresses: \"10.244.1\" is not an IPv4 address"),
        ("IPv4", "ipv4", "21: addressType: \"ipv4\" is not one of"),
        ("kind: EndpointSlice\n", "", "15: not a Kubernetes object"),
        ("kind: Service", "kind: service", "3: kind: invalid value"),
        ("kind: Service", "kind: Service.", "3: kind: \"Service.\" is not a kind"),
        ("kind: Service", "kind: LIST", "3: kind: \"LIST\" is not a kind"),
        ("  type: Load", "\ttype: Load", "7: "),
        ("  ports:\n    - name", "  type: NodePort\n  ports:\n    - name", "10: "),
    ] {
        for lead in ["", "---\n# an empty document\n---\n"] {
            let fault = read(format!("{lead}{}", EXAMPLE.replacen(from, to, 1))).unwrap_err();
            let (line, cause) = start.split_once(": ").unwrap();
            let expected = format!("{}: {cause}", line.parse::<usize>().unwrap() + lead.lines().count());
            assert!(fault.starts_with(&expected), "expected {expected}, got {fault}");
        }
    }
    let objects = example_objects();
    let stream = format!("{:#}\n{:#}", objects[0], objects[1]).replace("10.244.2.10", "x");
    let line = stream.lines().position(|line| line.contains("\"x\"")).unwrap();
    assert!(read(&stream).unwrap_err().starts_with(&format!("{line}: endpoints[2].addresses")));
    assert!(read("{\n\"kind\": \"Service\",\n\"spec\": {").unwrap_err().starts_with("3: EOF"));
}

#[test]
fn input_past_a_limit_is_refused() {
    let bomb: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for text in [
        "[".repeat(100_000) + &"]".repeat(100_000),
        "[".repeat(100) + &"]".repeat(100),
        format!(r#"{{"kind": "Service", "spec": {{"a": {}{}}}}}"#, "[".repeat(100), "]".repeat(100)),
        format!("a0: &a0 x\n{}", bomb.split_inclusive('\n').take(9).collect::<String>()),
        format!("a: {}", "{a: ".repeat(100_000)),
        "- ".repeat(100_000),
        format!("a0: &a0 x\n{bomb}"),
    ] {
        let fault = read(&text).unwrap_err();
        assert!(fault.contains("limit") && fault.len() < 400, "{fault}");
    }

    let folder = tempfile::tempdir().unwrap();
    std::fs::File::create(folder.path().join("huge.yaml")).unwrap().set_len(65 << 20).unwrap();
    assert!(FileIndex::scan(folder.path()).unwrap_err().to_string().contains("over the limit of 64 MiB"));
    std::os::unix::fs::symlink(".", folder.path().join("loop")).unwrap();
    assert!(FileIndex::scan(folder.path()).unwrap_err().to_string().contains("nested over 8 deep"));
}

#[test]
fn a_missing_separator_is_an_error_and_only_a_lists_items_are_objects() {
    assert!(read(format!("kind: Deployment\n{EXAMPLE}")).unwrap_err().starts_with("4: "));
    let mut reader = Reader::new("worker-1", true);
    let within_another = json!({ "items": example_objects(), "kind": "Bundle" }).to_string();
    for text in ["items: [{kind: my-thing}]", &within_another] {
        reader.add_file(text).unwrap();
    }
    assert_eq!(Ok(format!("{:?}", reader.objects.into_changes())), read(""));
}

#[test]
fn an_unknown_field_gets_a_warning_with_its_line() {
    let misspelt = EXAMPLE.replacen("{ready: true}", "{raedy: false}", 1).replace("targetPort", "targetport");
    let as_list = json!({ "kind": "List", "items": serde_saphyr::from_multiple::<Value>(&misspelt).unwrap() });
    for text in [misspelt, format!("{as_list:#}")] {
        let warnings = Reader::new("worker-1", false).add_file(&text).unwrap();
        let fields = ["spec.ports[0].targetport", "endpoints[0].conditions.raedy"];
        assert_eq!(warnings.len(), 2, "{warnings:?}");
        for (warning, field) in warnings.iter().zip(fields) {
            let line = text.lines().nth(warning.line as usize - 1).unwrap();
            assert!(warning.cause.contains(field) && line.contains(field.rsplit('.').next().unwrap()), "{warning:?}");
        }
    }
    assert_eq!(Reader::new("worker-1", false).add_file(EXAMPLE), Ok(Vec::new()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_file_is_read_or_gets_a_line_within_it(at in 0..EXAMPLE.len(), cut in 0..20_usize, noise in "[ -~\n\t]{0,6}") {
        let text = format!("{}{noise}{}", &EXAMPLE[..at], &EXAMPLE[(at + cut).min(EXAMPLE.len())..]);
        if let Err(fault) = read(&text) {
            let line: usize = fault.split(':').next().unwrap().parse().unwrap();
            prop_assert!((1..=text.lines().count() + 1).contains(&line) && !fault.contains('\n'), "{fault}");
        }
    }
}

#[test]
fn a_slice_that_misses_its_service_by_a_name_or_a_namespace_gets_a_warning() {
    let warning = |pointer: &str, name: &str| {
        let mut objects = example_objects();
        let slice = objects.iter_mut().find(|object| object["kind"] == "EndpointSlice").unwrap();
        slice["metadata"]["namespace"] = "default".into();
        *slice.pointer_mut(pointer).unwrap() = name.into();
        let mut reader = Reader::new("worker-1", false);
        reader.add_file(&json!(objects).to_string()).map_err(|error| error.cause).unwrap();
        reader.objects.service_name_warning()
    };
    let names =
        |key| Some(format!("Service default/web has no EndpointSlice, and one names {key}, which is no Service"));
    let label = "/metadata/labels/kubernetes.io~1service-name";
    assert_eq!(warning(label, "web"), None);
    assert_eq!(warning(label, "wbe"), names("default/wbe"));
    assert_eq!(warning("/metadata/namespace", "shop"), names("shop/web"));
}

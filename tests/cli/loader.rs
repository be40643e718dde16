//! `aotc::compile` and `aotc-loader`.

use crate::support::Folder;
use aotc_frontend::proto::{ModelProto, StringStringEntryProto};
use aotc_loader::{DType, Error, Library, Tensor};
use prost::Message;
use std::fs;

const IMPULSE: [f32; 3] = [0.0, -16.0, 0.0];

fn compiled(folder: &Folder, name: &str) -> Library {
    let library = folder.path("libmodel.so");
    aotc::compile(folder.path(&format!("examples/models/{name}.onnx")), &library, &aotc::Options::default()).unwrap();
    Library::open(library).unwrap()
}

fn response(library: &Library, image: Tensor) -> Vec<f32> {
    library.context(1).unwrap().run(&[image]).unwrap()[0].values().unwrap().into()
}

#[test]
fn compiling_again_to_the_same_path_loads_the_new_code() {
    let folder = Folder::new();
    let [blur, edges] = ["blur", "edges"].map(|name| compiled(&folder, name));
    let image = Tensor::new(&[1, 1, 1, 3], &IMPULSE).unwrap();
    assert_eq!(response(&blur, image.clone()), [-2.0, -4.0, -2.0]);
    assert_eq!(response(&edges, image), [32.0, 0.0, 32.0]);
}

#[test]
fn the_metadata_reaches_the_caller_as_it_was_written() {
    let folder = Folder::new();
    let alphabet = "\"\\\n\0字\u{2028}*/".repeat(5000);
    let entry = |key: &str, value: &str| StringStringEntryProto { key: Some(key.into()), value: Some(value.into()) };
    let mut model = ModelProto {
        producer_name: Some("exporter".into()),
        producer_version: Some("2.1".into()),
        domain: Some("org.example".into()),
        doc_string: Some("Blurs.".into()),
        model_version: Some(1 << 60),
        metadata_props: vec![entry("stride", "16"), entry("alphabet", &alphabet), entry("stride", "32")],
        ..ModelProto::decode(&folder.read("examples/models/blur.onnx")[..]).unwrap()
    };
    let graph = model.graph.as_mut().unwrap();
    graph.name = Some("main".into());
    graph.doc_string = Some("One Conv.".into());
    fs::write(folder.path("noted.onnx"), model.encode_to_vec()).unwrap();
    folder.run("aotc noted.onnx -o noted.so");

    let library = Library::open(folder.path("noted.so")).unwrap();
    let metadata = library.metadata();
    assert_eq!([&metadata.producer_name, &metadata.producer_version], ["exporter", "2.1"]);
    assert_eq!([&metadata.graph_name, &metadata.graph_description], ["main", "One Conv."]);
    assert_eq!([&metadata.domain, &metadata.description], ["org.example", "Blurs."]);
    assert_eq!(metadata.version, Some(1 << 60));
    assert_eq!(metadata.properties, [("alphabet".into(), alphabet), ("stride".into(), "32".into())].into());
}

#[test]
fn bytes_need_no_alignment() {
    let library = compiled(&Folder::new(), "blur");
    let mut bytes = vec![0];
    bytes.extend(IMPULSE.into_iter().flat_map(f32::to_le_bytes));
    let image = Tensor::from_bytes(DType::FLOAT32, &[1, 1, 1, 3], &bytes[1..]).unwrap();
    assert_eq!(*image.values::<f32>().unwrap(), IMPULSE);
    assert_eq!(response(&library, image), [-2.0, -4.0, -2.0]);
}

#[test]
fn a_context_outlives_its_library_its_thread_and_an_error() {
    let library = compiled(&Folder::new(), "blur");
    assert_eq!(library.inputs()[0].to_string(), "float32[1, 1, height, width]");
    let mut context = std::thread::spawn(move || library.context(2).unwrap()).join().unwrap();
    let wrong = context.run(&[Tensor::new(&[3], &IMPULSE).unwrap()]).unwrap_err();
    assert!(matches!(&wrong, Error::Run { status: 1, message } if message.contains("rank 4")), "{wrong}");
    let outputs = context.run(&[Tensor::new(&[1, 1, 3, 1], &IMPULSE).unwrap()]).unwrap();
    assert_eq!(outputs, [Tensor::new(&[1, 1, 3, 1], &[-2.0_f32, -4.0, -2.0]).unwrap()]);
    assert!(outputs[0].values::<i32>().is_err());
}

#[test]
fn a_tensor_must_fit_its_data() {
    for shape in [&[4][..], &[-1, -3], &[1 << 62, 4, 3]] {
        assert!(Tensor::new(shape, &IMPULSE).is_err(), "{shape:?}");
    }
    assert!(Tensor::from_bytes(DType::BOOL, &[1], vec![2]).is_err());
}

#[test]
fn bad_libraries_get_a_message() {
    let folder = Folder::new();
    let other = if cfg!(target_arch = "aarch64") { "x86_64" } else { "aarch64" };
    folder.run(&format!("aotc examples/models/blur.onnx --target {other} -o other.so"));
    folder.run("aotc examples/models/blur.onnx --prefix blur -o blur.so");
    let whole = folder.read("blur.so");
    fs::write(folder.path("short.so"), &whole[..whole.len() - 1]).unwrap();
    for (name, message) in [
        ("other.so", "another architecture"),
        ("blur.so", r#"no model with the prefix "model""#),
        ("short.so", "cut short"),
        ("blur.h", "not a shared library"),
        ("missing.so", "No such file"),
    ] {
        let error = Library::open(folder.path(name)).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

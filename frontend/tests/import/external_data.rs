//! Which files a model may take its weights from.

use crate::support::*;
use aotc_frontend::{
    Model,
    proto::{StringStringEntryProto, TensorProto, tensor_proto::DataLocation},
};
use aotc_ir::graph::Graph;
use prost::Message;
use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

/// Holds `model/weights` and `secret`, each with the floats 1, 2 and 3.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::create_dir(folder.path("model")).unwrap();
        for name in ["model/weights", "secret"] {
            fs::write(folder.path(name), [1f32, 2.0, 3.0].map(f32::to_le_bytes).concat()).unwrap();
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes and imports `model/model.onnx`, whose output is two external floats.
    fn import(&self, entries: &[(&str, &str)]) -> Result<Graph, String> {
        let entry =
            |&(key, value): &(&str, &str)| StringStringEntryProto { key: Some(key.into()), value: Some(value.into()) };
        let tensor = TensorProto {
            data_location: Some(DataLocation::External.into()),
            external_data: entries.iter().map(entry).collect(),
            ..floats("y", &[2], &[])
        };
        fs::write(self.path("model/model.onnx"), model(graph(vec![], vec![tensor])).encode_to_vec()).unwrap();
        open(&self.path("model/model.onnx"))
    }
}

fn open(path: &Path) -> Result<Graph, String> {
    import_model(Model::open(path))
}

#[test]
fn an_offset_and_a_length_select_bytes() {
    let folder = Folder::new();
    assert_eq!(output_values(&folder.import(&[("location", "weights")]).unwrap()), [1.0, 2.0]);
    assert_eq!(
        output_values(&folder.import(&[("location", "./weights"), ("offset", "4"), ("length", "8")]).unwrap()),
        [2.0, 3.0]
    );
    assert_refusal(folder.import(&[("location", "weights"), ("offset", "8")]), "has 12 bytes, but 16 are needed");
    assert_refusal(folder.import(&[("location", "weights"), ("offset", &usize::MAX.to_string())]), "has 12 bytes");
    assert_refusal(folder.import(&[("location", "weights"), ("offset", "-4")]), "offset is \"-4\"");
    assert_refusal(folder.import(&[("location", "weights"), ("length", "4")]), "needs 8 bytes, but it has 4");
}

#[test]
fn missing_data_is_named() {
    let folder = Folder::new();
    fs::write(folder.path("model/pointer"), "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_refusal(folder.import(&[("location", "gone")]), "\"gone\" cannot be read");
    assert_refusal(folder.import(&[("location", "pointer")]), "Git LFS pointer");
    assert_refusal(folder.import(&[("location", ".")]), "not a regular file");
    assert_refusal(folder.import(&[]), "no location");
}

#[test]
fn data_outside_the_folder_is_refused() {
    let folder = Folder::new();
    symlink("../secret", folder.path("model/link")).unwrap();
    symlink("..", folder.path("model/up")).unwrap();
    for location in ["../secret", folder.path("secret").to_str().unwrap(), "link", "up/secret"] {
        assert_refusal(folder.import(&[("location", location)]), "outside the model's folder");
    }
    symlink("weights", folder.path("model/alias")).unwrap();
    assert_eq!(output_values(&folder.import(&[("location", "alias")]).unwrap()), [1.0, 2.0]);
}

#[test]
fn a_linked_model_may_link_to_data_beside_its_target() {
    let folder = Folder::new();
    assert_refusal(folder.import(&[("location", "model.onnx_data")]), "cannot be read");
    fs::create_dir_all(folder.path("snapshots/main")).unwrap();
    let model = folder.path("snapshots/main/model.onnx");
    let data = folder.path("snapshots/main/model.onnx_data");
    symlink("../../model/model.onnx", &model).unwrap();
    symlink("../../model/weights", &data).unwrap();
    assert_eq!(output_values(&open(&model).unwrap()), [1.0, 2.0]);
    fs::remove_file(&data).unwrap();
    symlink("../../secret", &data).unwrap();
    assert_refusal(open(&model), "outside the model's folder");
}

#[test]
fn a_cached_model_owns_what_its_repository_links_to_in_the_shared_store() {
    let folder = Folder::new();
    assert_refusal(folder.import(&[("location", "data")]), "cannot be read");
    for name in ["hub/blobs/ab", "hub/own/blobs", "hub/own/snapshots/main", "hub/other/blobs"] {
        fs::create_dir_all(folder.path(name)).unwrap();
    }
    fs::copy(folder.path("model/model.onnx"), folder.path("hub/blobs/ab/graph")).unwrap();
    for name in ["hub/blobs/ab/weights", "hub/other/blobs/plain"] {
        fs::copy(folder.path("secret"), folder.path(name)).unwrap();
    }
    let link = |name: &str, target: &str| {
        _ = fs::remove_file(folder.path(name));
        symlink(target, folder.path(name)).unwrap();
    };
    link("hub/own/snapshots/main/model.onnx", "../../blobs/1");
    link("hub/own/blobs/1", "../../blobs/ab/graph");
    link("hub/other/blobs/2", "../../blobs/ab/weights");
    let open_through = |first: &str, second: &str| {
        link("hub/own/snapshots/main/data", first);
        link("hub/own/blobs/2", second);
        open(&folder.path("hub/own/snapshots/main/model.onnx"))
    };
    assert_eq!(output_values(&open_through("../../blobs/2", "../../blobs/ab/weights").unwrap()), [1.0, 2.0]);
    for (first, second) in [
        ("../../blobs/2", "../../../secret"),
        ("../../blobs/2", "../../other/blobs/plain"),
        ("../../../other/blobs/2", "../../blobs/ab/weights"),
        ("../../../blobs/ab/weights", "../../blobs/ab/weights"),
    ] {
        assert_refusal(open_through(first, second), "outside the model's folder");
    }
    // A small model is not in the store, though its weights are.
    fs::rename(folder.path("hub/blobs/ab/graph"), folder.path("hub/own/blobs/1")).unwrap();
    assert_eq!(output_values(&open_through("../../blobs/2", "../../blobs/ab/weights").unwrap()), [1.0, 2.0]);
}

#[test]
fn a_location_need_not_be_utf8() {
    let folder = Folder::new();
    assert_refusal(folder.import(&[("location", "#")]), "cannot be read");
    let model = folder.path("model/model.onnx");
    let file = fs::read(&model).unwrap().into_iter().map(|byte| if byte == b'#' { 0xbe } else { byte });
    fs::write(&model, Vec::from_iter(file)).unwrap();
    fs::rename(folder.path("model/weights"), folder.path("model").join(OsStr::from_bytes(&[0xbe]))).unwrap();
    assert_eq!(output_values(&open(&model).unwrap()), [1.0, 2.0]);
}

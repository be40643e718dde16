//! The slips of a first try get a message about the word that is wrong.

use crate::support::Folder;

const MODEL: &str = "examples/models/edges.onnx";

#[test]
fn blames_the_right_word() {
    let folder = Folder::new();
    folder.says(2, &format!("aotc insepct {MODEL}"), "'inspect'");
    folder.says(2, &format!("aotc --target aarch64 {MODEL} libedges.so"), "unexpected argument 'libedges.so'");
    folder.says(1, &format!("aotc {MODEL} -o missing/libedges.so"), "its folder does not exist");
    folder.says(1, &format!("aotc verify {MODEL}"), "give the folder that holds test_data_set_0");
}

#[test]
fn takes_other_spellings() {
    let folder = Folder::new();
    let usual = folder.run(&format!("aotc {MODEL} --input-shape image=1x1x4x6 --emit graph"));
    assert!(usual.contains("[1, 1, 4, 6]"), "{usual}");
    assert_eq!(folder.run(&format!("aotc compile {MODEL} --input-shape image=1,1,4,6 --emit graph")), usual);
}

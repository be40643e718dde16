//! The manual's commands, run as they are written.

use crate::support::Folder;
use std::fs;

/// The contents of a page's code blocks in one language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_command_lines_work_in_their_order() {
    let folder = Folder::new();
    let transcript = folder.shell(&blocks(include_str!("../../docs/cli.md"), "sh").concat());
    assert!(transcript.contains("3 of 3 outputs match on armv8-a") && transcript.contains("all outputs match"));
}

#[test]
fn the_c_program_links_both_ways() {
    let folder = Folder::new();
    let page = include_str!("../../docs/embedding.md");
    fs::write(folder.path("main.c"), blocks(page, "c")[0]).unwrap();
    let transcript = folder.shell(blocks(page, "sh")[0]);
    let scores: Vec<f32> = transcript.lines().filter_map(|line| line.parse().ok()).collect();
    assert!(matches!(scores[..], [shared, linked] if shared == linked && shared.is_normal()), "{transcript}");
}

#[test]
fn each_platforms_commands_work() {
    let transcript = Folder::new().shell(&blocks(include_str!("../../docs/platforms.md"), "sh").concat());
    assert!(transcript.contains("image 0: class 10"), "{transcript}");
}

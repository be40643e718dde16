//! File tests: each file in `cases/` gives a graph as text, and what some passes must make of it.
//!
//! ```text
//! # A line that starts like this is a comment.
//! passes find_contractions fuse schedule     in this order; `schedule` can only be the last
//! cpu x86-64-v3                              as `--cpu` names it
//! show loops                                 for a schedule, which of its decisions: see `decisions.rs`
//! states 1                                   how many of the last inputs and outputs are states
//! precision reduced                          as `--precision`
//! pin algorithm of "t2" = direct             a choice that the scheduler must make
//! run n=1                                    the dynamic sizes of one run; there may be several
//! values w1 -64..65                          the integers in a weight or an input, if not all of its type
//! ---
//! the graph, as `text/` reads it
//! ---
//! what is expected, or `unchanged`
//! ```
//!
//! The interpreters run the graph before and after, and the values must agree. A graph that a pass gives must also
//! read back as itself, and the decisions of a random schedule must give that schedule again.
//! `UPDATE_EXPECT=1 cargo test --test filetests` rewrites what is expected.

mod case;
mod decisions;
mod text;
mod values;
mod verifier;

use aotc_ir::Tables;
use case::Case;
use std::{env, fs, path::Path, thread};

fn check(path: &Path) -> Result<(), String> {
    let text = fs::read_to_string(path).map_err(|error| error.to_string())?;
    let [header, graph, expected] = text.split("---\n").collect::<Vec<_>>()[..] else {
        return Err("two lines of --- must divide the file".into());
    };
    let actual = Case::new(header)?.run(graph)?;
    if actual == expected {
        Ok(())
    } else if env::var_os("UPDATE_EXPECT").is_some() {
        fs::write(path, [header, graph, &actual].join("---\n")).map_err(|error| error.to_string())
    } else {
        Err(format!("expected\n{expected}but got\n{actual}"))
    }
}

#[test]
fn each_file_gives_what_it_expects() {
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/filetests/cases");
    let mut paths: Vec<_> = entries(&root).flat_map(|folder| entries(&folder)).collect();
    paths.sort();
    assert!(!paths.is_empty(), "no case was found");

    let mut failures = 0;
    for path in paths {
        // A thread of its own keeps a case's panic from hiding the other cases.
        let verdict = thread::scope(|scope| scope.spawn(|| Tables::scope(|| check(&path))).join());
        if let Err(fault) = verdict.unwrap_or_else(|_| Err("it panics".into())) {
            println!("{}: {fault}\n", path.display());
            failures += 1;
        }
    }
    assert_eq!(failures, 0, "files fail; if only their text has changed, UPDATE_EXPECT=1 rewrites it");
}

//! Makes a failing case smaller for as long as it keeps failing.

use super::case::{Case, Data, Source};

/// Each case that is one simplification away.
fn simpler(case: &Case) -> Vec<Case> {
    let live = case.live();
    let mut cases = Vec::new();
    let nodes = || live.iter().copied().filter(|&id| matches!(case.values[id].source, Source::Node { .. }));
    cases.extend(nodes().filter(|&id| case.outputs != [id]).map(|id| Case { outputs: vec![id], ..case.clone() }));
    for position in (0..case.outputs.len()).filter(|_| case.outputs.len() > 2) {
        cases.push(case.clone());
        cases.last_mut().unwrap().outputs.remove(position);
    }
    let mut replace = |id: usize, source: Source| {
        cases.push(case.clone());
        cases.last_mut().unwrap().values[id].source = source;
    };
    for id in nodes().rev().filter(|id| !case.outputs.contains(id)) {
        replace(id, Source::Input(Data::Noise(2.0), vec![None; case.values[id].shape.len()]));
    }
    for &id in &live {
        if let Source::Input(data, names) = &case.values[id].source {
            for axis in (0..names.len()).filter(|&axis| names[axis].is_some()) {
                let mut names = names.clone();
                names[axis] = None;
                replace(id, Source::Input(data.clone(), names));
            }
        }
    }
    cases
}

/// `fault` says what is wrong with a case, as `message` does for the first.
pub fn shrink(mut case: Case, mut message: String, fault: impl Fn(&Case) -> Option<String>) -> (Case, String) {
    while let Some(found) = simpler(&case).into_iter().find_map(|smaller| Some((fault(&smaller)?, smaller))) {
        (message, case) = found;
    }
    (case, message)
}

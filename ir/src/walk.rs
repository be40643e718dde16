//! The walk over anything that shares its parts, such as formulas or the tensors that they load.

use rustc_hash::FxHashSet;
use std::hash::Hash;

/// All that can be reached from `roots`, each once and after its `parts`.
pub fn post_order<T, I>(roots: impl IntoIterator<Item = T>, parts: impl Fn(T) -> I) -> Vec<T>
where
    T: Copy + Eq + Hash,
    I: IntoIterator<Item = T>,
{
    let mut seen = FxHashSet::default();
    let mut order = Vec::new();
    for root in roots {
        // Each item that has been entered, with the parts that are left of it.
        let mut path = Vec::from_iter(seen.insert(root).then(|| (root, parts(root).into_iter())));
        while let Some((_, left)) = path.last_mut() {
            match left.find(|&part| seen.insert(part)) {
                Some(part) => path.push((part, parts(part).into_iter())),
                None => order.extend(path.pop().map(|(item, _)| item)),
            }
        }
    }
    order
}

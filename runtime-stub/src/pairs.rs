//! Which inputs and outputs are state: `--state`, and what looks as if it could be.

use aotc_ir::{
    Dim,
    expr::list,
    graph::{Element, Port},
};
use std::collections::BTreeSet;

/// The ports of one entry's graph.
pub struct EntryPorts<'a> {
    pub name: &'a str,
    pub inputs: &'a mut Vec<Port>,
    pub outputs: &'a mut Vec<Port>,
}

/// A port of some entry.
#[derive(Clone, Copy)]
struct End<'a> {
    entry: &'a str,
    position: usize,
    port: &'a Port,
}

impl End<'_> {
    fn key(&self) -> (&str, usize) {
        (self.entry, self.position)
    }

    fn label(&self) -> String {
        if self.entry.is_empty() { self.port.name.clone() } else { format!("{}:{}", self.entry, self.port.name) }
    }

    fn typed(&self) -> String {
        format!("{:?}, which is {}[{}]", self.label(), self.port.element.name, list(&self.port.shape))
    }
}

fn ends<'a>(entry: &'a str, ports: &'a [Port]) -> impl Iterator<Item = End<'a>> {
    ports.iter().enumerate().map(move |(position, port)| End { entry, position, port })
}

/// An input, and an output that becomes its value.
#[derive(Clone)]
struct Pair<'a> {
    /// The input's name, after its entry's if the flag has that. Pairs with the same are one state.
    state: String,
    input: End<'a>,
    output: End<'a>,
}

/// One side of `--state`.
struct Pattern<'a> {
    entry: Option<&'a str>,
    name: &'a str,
}

impl Pattern<'_> {
    fn covers(&self, end: &End) -> bool {
        self.entry.is_none_or(|entry| entry == end.entry)
    }
}

/// The ports of all entries, and which of them are paired so far.
struct Pairing<'a> {
    inputs: Vec<End<'a>>,
    outputs: Vec<End<'a>>,
    pairs: Vec<Pair<'a>>,
}

impl<'a> Pairing<'a> {
    /// A colon counts only after the name of an entry, since tensors' names have them too.
    fn pattern<'t>(&self, text: &'t str) -> Pattern<'t> {
        let is_entry = |name: &str| !name.is_empty() && self.outputs.iter().any(|output| output.entry == name);
        match text.split_once(':') {
            Some((entry, name)) if is_entry(entry) => Pattern { entry: Some(entry), name },
            _ => Pattern { entry: None, name: text },
        }
    }

    /// What `--state INPUT=OUTPUT` names. An input that fits a pattern but has no output stays an input.
    fn matches(&self, input_pattern: &str, output_pattern: &str) -> Vec<Pair<'a>> {
        let [old, new] = [input_pattern, output_pattern].map(|text| self.pattern(text));
        let mut pairs = Vec::new();
        for &input in self.inputs.iter().filter(|input| old.covers(input)) {
            let name = match starred(old.name, &input.port.name) {
                _ if input.port.name == old.name => new.name.to_owned(),
                Some(text) => new.name.replace('*', text),
                None => continue,
            };
            let state = if old.entry.is_some() { input.label() } else { input.port.name.clone() };
            let mut outputs = Vec::from_iter(self.outputs.iter().filter(|it| new.covers(it) && it.port.name == name));
            // A graph may list one tensor as two outputs.
            outputs.dedup_by_key(|output| output.entry);
            pairs.extend(outputs.into_iter().map(|&output| Pair { state: state.clone(), input, output }));
        }
        pairs
    }

    /// Why the pair cannot be added, if it cannot.
    fn fault(&self, pair: &Pair) -> Option<String> {
        let Pair { state, input, output } = pair;
        // Several entries may write one state.
        let is_rival = |other: &Pair| other.state != *state || other.output.entry == output.entry;
        if self.pairs.iter().any(|other| other.input.key() == input.key() && is_rival(other)) {
            return Some(format!("the input {:?} is state twice", input.label()));
        }
        if self.pairs.iter().any(|other| other.output.key() == output.key() && other.state != *state) {
            return Some(format!("the output {:?} is state twice", output.label()));
        }
        if input.port.legend.is_some() {
            return Some(format!("the input {:?} is strings, which cannot be state", input.label()));
        }
        if !can_agree(input.port, output.port) {
            return Some(format!("the output {}, cannot be the input {}", output.typed(), input.typed()));
        }
        let mut readers = self.pairs.iter().filter(|other| other.state == *state).map(|other| other.input);
        let unlike = readers.find(|other| !can_agree(other.port, input.port))?;
        Some(format!("the input {}, cannot share its state with {}", input.typed(), unlike.typed()))
    }

    fn add(&mut self, input_pattern: &str, output_pattern: &str) -> Result<(), String> {
        let pairs = self.matches(input_pattern, output_pattern);
        if pairs.is_empty() {
            return Err(self.why_no_match(input_pattern, output_pattern));
        }
        for pair in pairs {
            if let Some(fault) = self.fault(&pair) {
                return Err(fault);
            }
            self.pairs.push(pair);
        }
        Ok(())
    }

    fn why_no_match(&self, input_pattern: &str, output_pattern: &str) -> String {
        let stars = |pattern: &str| pattern.matches('*').count();
        if stars(input_pattern) != stars(output_pattern) || stars(input_pattern) > 1 {
            return "give one * on both sides, or none".into();
        }
        let old = self.pattern(input_pattern);
        let fits = |input: &End| input.port.name == old.name || starred(old.name, &input.port.name).is_some();
        let names = |ends: &[End]| format!("{:?}", Vec::from_iter(ends.iter().map(End::label)));
        if self.inputs.iter().any(|input| old.covers(input) && fits(input)) {
            format!("no output matches {output_pattern:?}; the outputs are {}", names(&self.outputs))
        } else {
            format!("no input matches {input_pattern:?}; the inputs are {}", names(&self.inputs))
        }
    }

    /// The names of the states, in the order of their inputs.
    fn states(&self) -> Vec<String> {
        let pair_of = |input: &End| self.pairs.iter().find(|pair| pair.input.key() == input.key());
        let mut seen = BTreeSet::new();
        let names = self.inputs.iter().filter_map(pair_of).map(|pair| pair.state.clone());
        names.filter(|name| seen.insert(name.clone())).collect()
    }
}

/// The part of `name` that the pattern's `*` stands for.
fn starred<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    let (before, after) = pattern.split_once('*')?;
    name.strip_prefix(before)?.strip_suffix(after)
}

/// What only a call can decide is checked in that call.
fn can_agree(input: &Port, output: &Port) -> bool {
    let certain_axes = output.presence.iter().filter(|presence| presence.is(1)).count();
    let rank = input.shape.len();
    if input.element != output.element || !(certain_axes..=output.shape.len()).contains(&rank) {
        return false;
    }
    let are_aligned = rank == output.shape.len();
    let differs = |(input, output): (&Dim, &Dim)| {
        let range = output.range();
        input.constant().is_some_and(|size| !(range.low..=range.high).contains(&size.into()))
    };
    !(are_aligned && input.shape.iter().zip(&output.shape).any(differs))
}

/// Numbers the states that the patterns name, notes that in their ports, and moves those behind all others. Gives the
/// states' names.
///
/// # Errors
///
/// If a pattern names nothing, a port is named twice, or a pair cannot agree.
pub fn arrange_state(entries: &mut [EntryPorts], patterns: &[(String, String)]) -> Result<Vec<String>, String> {
    let unpaired =
        Vec::from_iter(entries.iter().map(|entry| (entry.name, entry.inputs.clone(), entry.outputs.clone())));
    let mut pairing = Pairing {
        inputs: unpaired.iter().flat_map(|(name, inputs, _)| ends(name, inputs)).collect(),
        outputs: unpaired.iter().flat_map(|(name, _, outputs)| ends(name, outputs)).collect(),
        pairs: Vec::new(),
    };
    pairing.inputs.retain(|input| input.port.element != Element::RANDOM_KEYS);
    for (input, output) in patterns {
        pairing.add(input, output).map_err(|cause| format!("--state {:?}: {cause}", format!("{input}={output}")))?;
    }
    let states = pairing.states();
    for entry in entries {
        for Pair { state, input, output } in &pairing.pairs {
            let number = states.iter().position(|name| name == state);
            if input.entry == entry.name {
                entry.inputs[input.position].state = number;
            }
            if output.entry == entry.name {
                entry.outputs[output.position].state = number;
            }
        }
        entry.inputs.sort_by_key(|port| port.state);
        entry.outputs.sort_by_key(|port| port.state);
    }
    Ok(states)
}

/// Words with which exporters tell the two ends of a state apart.
const OLD_WORDS: [&str; 9] = ["past_key_values", "past", "previous", "prev", "initial", "init", "old", "input", "in"];
const NEW_WORDS: [&str; 7] = ["present", "next", "new", "final", "updated", "output", "out"];
/// As in `h0` and `hn`, or `state` and `stateN`.
const OLD_MARKS: [&str; 3] = ["0", "_0", ""];
const NEW_MARKS: [&str; 4] = ["n", "N", "_n", "_N"];

fn usual_patterns() -> Vec<(String, String)> {
    let mut patterns = Vec::new();
    for joint in ['.', '_'] {
        for new in NEW_WORDS {
            for old in OLD_WORDS {
                patterns.push((format!("{old}{joint}*"), format!("{new}{joint}*")));
                patterns.push((format!("*{joint}{old}"), format!("*{joint}{new}")));
            }
            patterns.push(("*".into(), format!("{new}{joint}*")));
            patterns.push(("*".into(), format!("*{joint}{new}")));
        }
    }
    for new in NEW_MARKS {
        patterns.extend(OLD_MARKS.map(|old| (format!("*{old}"), format!("*{new}"))));
    }
    patterns
}

/// Values for `--state` that would be accepted, and whose names look like the two ends of a state.
pub fn suggest_state(inputs: &[Port], outputs: &[Port]) -> Vec<String> {
    let mut pairing =
        Pairing { inputs: ends("", inputs).collect(), outputs: ends("", outputs).collect(), pairs: Vec::new() };
    let mut suggestions = Vec::new();
    for (input, output) in usual_patterns() {
        let pairs = pairing.matches(&input, &output);
        // `input_0` and `output_0` are only numbered.
        let is_numbered =
            |pair: &Pair| pair.input.port.name.trim_end_matches(|letter: char| !letter.is_alphabetic()) == "input";
        let is_plausible = pairs.iter().all(|pair| pairing.fault(pair).is_none() && !is_numbered(pair));
        // A model with nothing but state would have nothing to work on.
        let leaves_an_input = pairing.pairs.len() + pairs.len() < inputs.len();
        match &pairs[..] {
            [] => continue,
            _ if !(is_plausible && leaves_an_input) => continue,
            [only] => suggestions.push(format!("{}={}", only.input.port.name, only.output.port.name)),
            _ => suggestions.push(format!("{input}={output}")),
        }
        pairing.pairs.extend(pairs);
    }
    suggestions
}

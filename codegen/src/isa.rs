//! Cranelift, set up for a target.

use aotc_targets::{Target, feature::Feature};
use cranelift_codegen::{
    isa::{self, OwnedTargetIsa},
    settings::{self, Configurable},
};

/// With all the instructions of the target's level.
pub fn for_level(target: Target) -> OwnedTargetIsa {
    with_features(target, &target.cpu.features())
}

/// For any CPU of the target's architecture.
pub fn baseline(target: Target) -> OwnedTargetIsa {
    with_features(target, &[])
}

fn with_features(target: Target, features: &[Feature]) -> OwnedTargetIsa {
    let mut flags = settings::builder();
    for (name, value) in [
        // The loop IR is already optimized, and Cranelift's own reordering makes register tiles spill.
        ("opt_level", "none"),
        ("is_pic", "true"),
        ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
        ("preserve_frame_pointers", "true"),
        ("unwind_info", "false"),
    ] {
        flags.set(name, value).expect("Cranelift has this setting");
    }
    let mut isa = isa::lookup_by_name(target.platform.triple).expect("both back ends are built in");
    for flag in features.iter().filter_map(|feature| feature.cranelift_flag) {
        isa.enable(flag).expect("Cranelift has this feature");
    }
    isa.finish(settings::Flags::new(flags)).expect("these settings agree")
}

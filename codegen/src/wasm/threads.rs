//! What a module with threads has besides. Each thread is an instance of its own, on one shared memory.
//!
//! - The loader makes the memory, so the module imports it, and says in a custom section how large it starts.
//! - The data and the weights are passive segments, or each new instance would write them again.
//! - Each instance has its own frames, at the address in a global that the loader sets.

use wasm_encoder::{
    ConstExpr, CustomSection, ExportKind, ExportSection, GlobalSection, GlobalType, Instruction as I, ValType,
};

pub const FRAMES_GLOBAL: u32 = 0;
/// The module of the imports that are the loader's, and take and give `i64`s.
pub const HOST: &str = "host";

/// Bytes of the file that belong in the memory.
#[derive(Clone, Copy)]
pub struct Segment {
    pub address: u64,
    pub bytes: u64,
}

pub fn is_from_host(name: &str) -> bool {
    name.split_once('.').is_some_and(|(module, _)| module == HOST)
}

/// The global starts at the frames of the first instance.
pub fn globals(frames: u64, exports: &mut ExportSection) -> GlobalSection {
    let mut globals = GlobalSection::new();
    let kind = GlobalType { val_type: ValType::I64, mutable: true, shared: false };
    globals.global(kind, &ConstExpr::i64_const(frames as i64));
    exports.export("frames", ExportKind::Global, FRAMES_GLOBAL);
    globals
}

/// What the loader must know before there is an instance.
pub fn needs(pages: u64, frame_bytes: u64) -> CustomSection<'static> {
    let json = format!(r#"{{"pages":{pages},"frameBytes":{frame_bytes}}}"#);
    CustomSection { name: "aotc.threads".into(), data: json.into_bytes().into() }
}

/// Copies each segment to its address.
pub fn initialization(segments: [Segment; 2]) -> impl Iterator<Item = I<'static>> {
    (0..).zip(segments).flat_map(|(data_index, segment)| {
        let to = I::I32Const(segment.address as i32);
        let bytes = I::I32Const(segment.bytes as i32);
        [to, I::I32Const(0), bytes, I::MemoryInit { mem: 0, data_index }, I::DataDrop(data_index)]
    })
}

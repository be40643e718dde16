//! The C interface, as the header of every model declares it.

use std::ffi::{c_char, c_void};

pub const OUT_OF_MEMORY: i32 = 4;
pub const CANCELLED: i32 = 6;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawTensor {
    pub data: *const u8,
    pub capacity: usize,
    pub shape: *const i64,
    pub rank: i32,
    pub dtype: i32,
}

#[derive(Clone, Copy)]
pub struct Functions {
    pub create: unsafe extern "C" fn(i32) -> *mut c_void,
    pub run: unsafe extern "C" fn(*mut c_void, *const RawTensor, usize, *mut RawTensor, usize) -> i32,
    pub error: unsafe extern "C" fn(*const c_void) -> *const c_char,
    pub destroy: unsafe extern "C" fn(*mut c_void),
    pub info: unsafe extern "C" fn() -> *const c_char,
    pub profile: Option<Profile>,
    /// A library of the first release lacks these.
    pub cancel: Option<Cancel>,
    pub state: Option<StateFunctions>,
}

pub type Cancel = unsafe extern "C" fn(*mut c_void);

#[derive(Clone, Copy)]
pub struct StateFunctions {
    pub reset: unsafe extern "C" fn(*mut c_void),
    pub get: unsafe extern "C" fn(*mut c_void, *mut RawTensor, usize) -> i32,
    pub set: unsafe extern "C" fn(*mut c_void, *const RawTensor, usize) -> i32,
}

/// What a library that `aotc bench` compiled has besides.
#[derive(Clone, Copy)]
pub struct Profile {
    pub counters: unsafe extern "C" fn(*const c_void) -> *const u64,
    pub count: unsafe extern "C" fn() -> usize,
}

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

/// One that a library lacks is `None`, and an error only when it is used.
#[derive(Clone, Copy)]
pub struct Functions {
    pub create: unsafe extern "C" fn(i32) -> *mut c_void,
    pub error: unsafe extern "C" fn(*const c_void) -> *const c_char,
    pub destroy: unsafe extern "C" fn(*mut c_void),
    pub info: unsafe extern "C" fn() -> *const c_char,
    pub cancel: Option<Cancel>,
    pub seed: Option<unsafe extern "C" fn(*mut c_void, u64)>,
    pub reset: Option<unsafe extern "C" fn(*mut c_void)>,
    pub get_state: Option<unsafe extern "C" fn(*mut c_void, *mut RawTensor, usize) -> i32>,
    pub set_state: Option<unsafe extern "C" fn(*mut c_void, *const RawTensor, usize) -> i32>,
    pub truncate_state: Option<unsafe extern "C" fn(*mut c_void, i64) -> i32>,
    pub select_state: Option<unsafe extern "C" fn(*mut c_void, *const i64, usize) -> i32>,
    pub profile: Option<Profile>,
}

/// Each entry has one of its own.
pub type Run = unsafe extern "C" fn(*mut c_void, *const RawTensor, usize, *mut RawTensor, usize) -> i32;
pub type Cancel = unsafe extern "C" fn(*mut c_void);

/// What a library that `aotc bench` compiled has besides.
#[derive(Clone, Copy)]
pub struct Profile {
    pub counters: unsafe extern "C" fn(*const c_void) -> *const u64,
    pub count: unsafe extern "C" fn() -> usize,
}

//! Running a model.

use crate::{
    Error, Library, Port, Tensor,
    ffi::{Cancel, OUT_OF_MEMORY, RawTensor},
};
use std::{
    ffi::{CStr, c_void},
    ptr::{self, NonNull},
    slice,
    sync::{Arc, Weak},
};

/// An output like this is placed in the context's own memory.
const UNPLACED: RawTensor = RawTensor { data: ptr::null(), capacity: 0, shape: ptr::null(), rank: 0, dtype: 0 };

/// A model's working memory and threads. It serves one call at a time; make one for each calling thread.
#[derive(Debug)]
pub struct Context {
    handle: Arc<Handle>,
}

/// Owns the library's context. A [`Canceller`] shares it while it cancels.
#[derive(Debug)]
struct Handle {
    library: Library,
    raw: NonNull<c_void>,
}

// SAFETY: a context is not tied to the thread that made it.
unsafe impl Send for Handle {}
// SAFETY: any thread may cancel at any time, and all that changes more takes the one `Context` by `&mut`.
unsafe impl Sync for Handle {}

/// Ends a context's run from another thread. It does not keep the context alive.
#[derive(Clone, Debug)]
pub struct Canceller {
    handle: Weak<Handle>,
    cancel: Cancel,
}

impl Canceller {
    /// Makes the run in progress fail with an error that [`Error::is_cancelled`]. With none, it does nothing.
    pub fn cancel(&self) {
        if let Some(handle) = self.handle.upgrade() {
            // SAFETY: `handle` keeps the context and its library alive, and any thread may call this.
            unsafe { (self.cancel)(handle.raw.as_ptr()) }
        }
    }
}

impl Context {
    pub(crate) fn new(library: Library, threads: usize) -> Result<Self, Error> {
        // SAFETY: any thread count is allowed.
        let raw = NonNull::new(unsafe { (library.functions.create)(threads.try_into().unwrap_or(i32::MAX)) });
        let raw = raw.ok_or_else(|| Error::Run { status: OUT_OF_MEMORY, message: "out of memory".into() })?;
        Ok(Self { handle: Arc::new(Handle { library, raw }) })
    }

    /// # Errors
    ///
    /// If the library lacks the function.
    pub fn canceller(&self) -> Result<Canceller, Error> {
        let cancel = present(self.handle.library.functions.cancel, "cancel")?;
        Ok(Canceller { handle: Arc::downgrade(&self.handle), cancel })
    }

    /// Restarts the random operators, so that the same seed and calls give the same numbers.
    ///
    /// # Errors
    ///
    /// If the library lacks the function.
    pub fn seed(&mut self, seed: u64) -> Result<(), Error> {
        let function = present(self.handle.library.functions.seed, "seed")?;
        // SAFETY: the context is this library's, and no call is in progress.
        unsafe { function(self.handle.raw.as_ptr(), seed) };
        Ok(())
    }

    /// Runs the model on inputs in the order of [`Library::inputs`]. The outputs borrow the context's memory.
    ///
    /// # Errors
    ///
    /// If an input has the wrong type or shape, an index in the data is out of range, memory runs out, the
    /// CPU is too old, or the run is cancelled. The context stays usable.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor<'_>>, Error> {
        self.run_entry("", inputs)
    }

    /// Like [`Context::run`], for one of the [`Library::entries`].
    ///
    /// # Errors
    ///
    /// Also if the library has no entry of this name.
    pub fn run_entry(&mut self, name: &str, inputs: &[Tensor]) -> Result<Vec<Tensor<'_>>, Error> {
        let Handle { library, raw } = &*self.handle;
        let (entry, run) = library.entry(name)?;
        let given = Given::new(inputs);
        let inputs = &given.tensors;
        let mut outputs = vec![UNPLACED; entry.outputs.len()];
        // SAFETY: the counts and capacities are true and the data is aligned. The library checks the rest.
        let status = unsafe { run(raw.as_ptr(), inputs.as_ptr(), inputs.len(), outputs.as_mut_ptr(), outputs.len()) };
        self.check(status)?;
        // SAFETY: the call has just succeeded, and the borrow of `self` rules out another.
        unsafe { self.borrow(&outputs, &entry.outputs) }
    }

    /// Starts the [state](Library::state) again, and keeps its memory.
    ///
    /// # Errors
    ///
    /// If the library lacks the function.
    pub fn reset(&mut self) -> Result<(), Error> {
        let reset = present(self.handle.library.functions.reset, "reset")?;
        // SAFETY: the context is this library's, and no call is in progress.
        unsafe { reset(self.handle.raw.as_ptr()) };
        Ok(())
    }

    /// The state, in the order of [`Library::state`]. It borrows the context's memory.
    ///
    /// # Errors
    ///
    /// If there is no memory for the zeros of a state that has not started.
    pub fn state(&mut self) -> Result<Vec<Tensor<'_>>, Error> {
        let Handle { library, raw } = &*self.handle;
        let get_state = present(library.functions.get_state, "get_state")?;
        let mut tensors = vec![UNPLACED; library.state().len()];
        // SAFETY: the count is true, and no tensor has a buffer to be written.
        self.check(unsafe { get_state(raw.as_ptr(), tensors.as_mut_ptr(), tensors.len()) })?;
        // SAFETY: the call has just succeeded, and the borrow of `self` rules out another.
        unsafe { self.borrow(&tensors, library.state()) }
    }

    /// Copies in what [`Context::state`] gave, in this context or another of the same model.
    ///
    /// # Errors
    ///
    /// If a tensor has the wrong type or shape, or memory runs out. The state then stays as it was.
    pub fn set_state(&mut self, tensors: &[Tensor]) -> Result<(), Error> {
        let set_state = present(self.handle.library.functions.set_state, "set_state")?;
        let given = Given::new(tensors);
        // SAFETY: the count and the capacities are true. The library checks the rest.
        self.check(unsafe { set_state(self.handle.raw.as_ptr(), given.tensors.as_ptr(), given.tensors.len()) })
    }

    /// Keeps the first `rows` of every state that grows.
    ///
    /// # Errors
    ///
    /// If a state has fewer rows or cannot go back, as an LSTM's cannot. The state then stays as it was.
    pub fn truncate_state(&mut self, rows: usize) -> Result<(), Error> {
        let truncate = present(self.handle.library.functions.truncate_state, "truncate_state")?;
        // SAFETY: the context is this library's, and no call is in progress.
        self.check(unsafe { truncate(self.handle.raw.as_ptr(), rows.try_into().unwrap_or(i64::MAX)) })
    }

    /// Makes the batch these items of the present one, in this order and with any repeats.
    ///
    /// # Errors
    ///
    /// If the state has no such item, or memory runs out. The state then stays as it was.
    pub fn select_state(&mut self, items: &[usize]) -> Result<(), Error> {
        let select = present(self.handle.library.functions.select_state, "select_state")?;
        let items = Vec::from_iter(items.iter().map(|&item| item.try_into().unwrap_or(i64::MAX)));
        // SAFETY: the count is true. The library checks the items.
        self.check(unsafe { select(self.handle.raw.as_ptr(), items.as_ptr(), items.len()) })
    }

    fn check(&self, status: i32) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the message is a C string that lasts until the next call.
        let message = unsafe { CStr::from_ptr((self.handle.library.functions.error)(self.handle.raw.as_ptr())) };
        Err(Error::Run { status, message: message.to_string_lossy().into() })
    }

    /// # Safety
    ///
    /// A call that succeeded has pointed the tensors into this context, and no other is made while the result lives.
    unsafe fn borrow(&self, tensors: &[RawTensor], ports: &[Port]) -> Result<Vec<Tensor<'_>>, Error> {
        let borrow = |(raw, port): (&RawTensor, &Port)| {
            // SAFETY: the caller's promise.
            let shape = unsafe { items(raw.shape, raw.rank as usize) };
            // SAFETY: likewise, and the data is as long as the shape says.
            let data = unsafe { items(raw.data, port.dtype.bytes_of(shape).unwrap_or(0)) };
            Tensor::from_bytes(port.dtype, shape, data)
        };
        tensors.iter().zip(ports).map(borrow).collect()
    }

    /// The nanoseconds that each kernel has taken so far. Empty unless `aotc bench` compiled the model.
    #[doc(hidden)]
    pub fn profile(&self) -> &[u64] {
        let Some(profile) = self.handle.library.functions.profile else { return &[] };
        // SAFETY: the context has that many counters, and only a run changes them.
        unsafe { items((profile.counters)(self.handle.raw.as_ptr()), (profile.count)()) }
    }
}

fn present<F>(function: Option<F>, name: &str) -> Result<F, Error> {
    function.ok_or_else(|| Error::Load(format!("the library has no function {name}; compile the model again")))
}

/// Tensors as the library takes them. They point into the originals, or into copies of those that are not aligned.
struct Given {
    tensors: Vec<RawTensor>,
    _aligned_copies: Vec<Vec<u64>>,
}

impl Given {
    fn new(tensors: &[Tensor]) -> Self {
        let mut copies: Vec<Vec<u64>> = Vec::new();
        let describe = |tensor: &Tensor| {
            let mut data = tensor.bytes().as_ptr();
            if !data.addr().is_multiple_of(tensor.dtype().bits().div_ceil(8) as usize) {
                copies.push(bytemuck::pod_collect_to_vec(tensor.bytes()));
                data = copies[copies.len() - 1].as_ptr().cast();
            }
            let shape = tensor.shape().as_ptr();
            let rank = tensor.shape().len().try_into().unwrap_or(-1);
            RawTensor { data, capacity: tensor.bytes().len(), shape, rank, dtype: tensor.dtype().code() }
        };
        let tensors = tensors.iter().map(describe).collect();
        Self { tensors, _aligned_copies: copies }
    }
}

/// # Safety
///
/// As for [`slice::from_raw_parts`], except that the pointer to no items may be null.
unsafe fn items<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count) } }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the context came from this library, which is still loaded, and is not used again.
        unsafe { (self.library.functions.destroy)(self.raw.as_ptr()) }
    }
}

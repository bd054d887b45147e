//! Sets the engine's limits, and changes them while it runs.
#![allow(unsafe_code, reason = "rquickjs can change a runtime's limits only while no script is running")]

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use rquickjs::{
    Context, Ctx, Result, Runtime,
    context::intrinsic::{
        Date, Eval, Json, MapSet, Promise, Proxy, RegExp, RegExpCompiler, TypedArrays, WeakRef,
    },
    qjs,
};

use crate::syntax::STACK_BYTES;

/// The language's own globals, without the few that QuickJS borrows from browsers.
type Language = (Date, Eval, RegExpCompiler, RegExp, Json, Proxy, MapSet, TypedArrays, Promise, WeakRef);

/// Room beyond the limit in which to make, or to read, the error that ends a script.
const RESERVE_BYTES: usize = 1024 * 1024;

/// A new engine, whose script is interrupted once `stop` is set.
pub(crate) fn new_engine(heap_bytes: usize, stop: Arc<AtomicBool>) -> Result<Context> {
    let runtime = Runtime::new()?;
    runtime.set_max_stack_size(STACK_BYTES);
    let context = Context::custom::<Language>(&runtime)?;
    runtime.set_memory_limit(heap_bytes);
    let raw = context.get_runtime_ptr();
    runtime.set_interrupt_handler(Some(Box::new(move || {
        let stopped = stop.load(Ordering::Relaxed);
        if stopped {
            // A script could outlive an interruption in two ways. With a full heap the uncatchable error
            // cannot be made, and `new Promise` swallows even that error. So it gets room for the error, and
            // no stack with which to call anything again.
            // SAFETY: the runtime is alive and on this thread, since it is calling this handler, and both
            // functions only store a number in it.
            unsafe {
                qjs::JS_SetMemoryLimit(raw, (heap_bytes + RESERVE_BYTES) as _);
                qjs::JS_SetMaxStackSize(raw, 1);
            }
        }
        stopped
    })));
    Ok(context)
}

/// Makes room to find out why a script failed, which may have been for want of room.
pub(crate) fn open_reserve(ctx: &Ctx<'_>, heap_bytes: usize) {
    // SAFETY: a `Ctx` keeps its runtime alive and locked, and the function only stores a number in it.
    unsafe {
        qjs::JS_SetMemoryLimit(
            qjs::JS_GetRuntime(ctx.as_raw().as_ptr()),
            (heap_bytes + RESERVE_BYTES / 2) as _,
        )
    }
}

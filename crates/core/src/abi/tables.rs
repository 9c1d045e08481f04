//! Every type that crosses the boundary by its memory layout. Changing any of them is a new major version.

// The derive for a prefix type generates undocumented items.
#![allow(missing_docs)]

use abi_stable::library::RootModule;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::std_types::{ROption, RResult, RStr, RString, RVec};
use abi_stable::{StableAbi, declare_root_module_statics, package_version_strings};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema};

/// The symbol under which a plugin exports its `abi_stable` header.
pub const SYMBOL: &[u8] = b"frazil_plugin\0";
/// The version of this crate.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The major version of these tables.
pub const MAJOR: &str = env!("CARGO_PKG_VERSION_MAJOR");

/// A library's entry point.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = RootRef)))]
pub struct Root {
    /// Returns the object that makes the library's connectors.
    #[sabi(last_prefix_field)]
    pub open: extern "C" fn(Host) -> Object,
}

impl RootModule for RootRef {
    declare_root_module_statics! {RootRef}
    const BASE_NAME: &'static str = "frazil_plugin";
    const NAME: &'static str = "frazil_plugin";
    const VERSION_STRINGS: VersionStrings = package_version_strings!();
}

/// The way back from a plugin to the runner.
#[repr(C)]
#[derive(Clone, Copy, StableAbi)]
pub struct Host {
    /// Takes and returns JSON. Any thread may call it at any time.
    pub request: extern "C" fn(RStr<'_>) -> RString,
}

/// A plugin, source, transform, sink or commit. Its functions may be called from any thread.
#[repr(C)]
#[derive(StableAbi)]
pub struct Object {
    /// Read only by the library that made the object.
    pub state: *const (),
    /// Answers one message, blocking as long as that takes.
    pub call: unsafe extern "C" fn(*const (), Envelope) -> Reply,
    /// Makes running and later calls give up. Does not block.
    pub cancel: unsafe extern "C" fn(*const ()),
    /// Frees the state. No call may run or follow.
    pub release: unsafe extern "C" fn(*const ()),
}

/// JSON, and the Arrow data that it refers to by index.
#[repr(C)]
#[derive(StableAbi)]
pub struct Envelope {
    pub json: RString,
    pub attachments: RVec<Attachment>,
}

/// A record batch in the Arrow C data interface, which fixes the layout of both fields.
#[repr(C)]
#[derive(StableAbi)]
pub struct Attachment {
    #[sabi(unsafe_opaque_field)]
    pub schema: FFI_ArrowSchema,
    #[sabi(unsafe_opaque_field)]
    pub array: FFI_ArrowArray,
}

/// The answer to a call.
#[repr(C)]
#[derive(StableAbi)]
pub struct Reply {
    /// The value, or an error as JSON.
    pub outcome: RResult<Envelope, RString>,
    /// An object that the call made, which the caller now owns.
    pub object: ROption<Object>,
}

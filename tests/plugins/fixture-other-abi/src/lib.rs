//! What a plugin of a later ABI major looks like: the same symbol, another version and other tables.

use abi_stable::library::{__call_root_module_loader, CheckTypeLayout, LibHeader, RootModule, RootModuleResult};
use abi_stable::prefix_type::PrefixTypeTrait;
use abi_stable::sabi_types::VersionStrings;
use abi_stable::{StableAbi, declare_root_module_statics};

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = RootRef)))]
pub struct Root {
    #[sabi(last_prefix_field)]
    pub not_a_function: u64,
}

impl RootModule for RootRef {
    declare_root_module_statics! {RootRef}
    const BASE_NAME: &'static str = "frazil_plugin";
    const NAME: &'static str = "frazil_plugin";
    const VERSION_STRINGS: VersionStrings = VersionStrings::new("99.0.0");
}

extern "C" fn root() -> RootModuleResult {
    __call_root_module_loader(|| Root { not_a_function: 1 }.leak_into_prefix())
}

#[allow(unsafe_code)]
#[unsafe(export_name = "frazil_plugin")]
// SAFETY: `root` returns a `RootRef`, the type that the header describes, and the library has one header.
static HEADER: LibHeader = unsafe { LibHeader::from_constructor::<RootRef>(root, CheckTypeLayout::Yes) };

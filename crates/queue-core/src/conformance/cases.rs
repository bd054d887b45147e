//! The list of cases. Each is a `pub(super) async fn(&Rig<'_>) -> Result<()>` in the module of its topic;
//! one that is missing here shows up as dead code.

/// Calls a macro with its own arguments followed by the list.
#[doc(hidden)]
#[macro_export]
macro_rules! with_conformance_cases {
    ($callback:path, $($arguments:tt)*) => {
        $callback! {
            $($arguments)*
            publishing {
                a_new_message_has_the_defaults,
            }
        }
    };
}

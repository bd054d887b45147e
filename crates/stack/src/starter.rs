//! The stack that a new project starts from.

/// The YAML of a small stack that runs as it is.
///
/// Its `manifest.id` is `project` with a random ending, so that two stacks that were started this way
/// never take each other's jobs when they share a database.
pub fn starter_stack(project: &str) -> String {
    let project = project.to_lowercase();
    let words = project.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.take(4).collect::<Vec<_>>().join("-");
    let name = if name.is_empty() { "stack" } else { &name[..name.len().min(40)] };
    let id = format!("{name}-{:08x}", rand::random::<u32>());
    include_str!("starter.yaml").replace("$ID", &id).replace("$NAME", name)
}

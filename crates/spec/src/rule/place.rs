//! A position in a JSON document.

use serde_json::Value;

use crate::{Fault, quoted};

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// A path into a document, and the value there if there is one.
#[derive(Clone)]
pub(crate) struct Place<'a> {
    value: Option<&'a Value>,
    path: Vec<Step<'a>>,
}

impl<'a> Place<'a> {
    pub(crate) fn root(value: &'a Value) -> Self {
        Self { value: Some(value), path: Vec::new() }
    }

    fn child(&self, step: Step<'a>, value: Option<&'a Value>) -> Self {
        Self { value, path: [&self.path[..], &[step]].concat() }
    }

    /// The same path with another value.
    pub(crate) fn holding(&self, value: &'a Value) -> Self {
        Self { value: Some(value), path: self.path.clone() }
    }

    pub(crate) fn get(&self, key: &'a str) -> Self {
        self.child(Step::Key(key), self.value().get(key))
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.value().get(key).is_some()
    }

    /// The items of an array or the members of an object; nothing for any other value.
    pub(crate) fn children(&self) -> Vec<Self> {
        match self.value() {
            Value::Array(items) => {
                items.iter().enumerate().map(|(at, item)| self.child(Step::Index(at), Some(item))).collect()
            }
            Value::Object(members) => {
                members.iter().map(|(key, value)| self.child(Step::Key(key), Some(value))).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The key that leads here, unless this is the root or an array item.
    pub(crate) fn key(&self) -> Option<&'a str> {
        match self.path.last() {
            Some(Step::Key(key)) => Some(key),
            _ => None,
        }
    }

    pub(crate) fn is_present(&self) -> bool {
        self.value.is_some()
    }

    /// The value, or null if there is none.
    pub(crate) fn value(&self) -> &'a Value {
        self.value.unwrap_or(&Value::Null)
    }

    pub(crate) fn text(&self) -> Option<&'a str> {
        self.value().as_str()
    }

    pub(crate) fn fault(&self, problem: impl Into<String>) -> Fault {
        self.locate(Fault::because(problem))
    }

    pub(crate) fn locate(&self, fault: Fault) -> Fault {
        let segments = self.path.iter().map(|step| match step {
            Step::Key(key) => (*key).to_owned(),
            Step::Index(index) => index.to_string(),
        });
        fault.moved_to(segments.collect())
    }

    /// The value as `convert` sees it, or a fault saying that `wanted` was expected.
    pub(crate) fn expect<T>(
        &self,
        wanted: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T, Fault> {
        self.value.and_then(convert).ok_or_else(|| self.unexpected(wanted))
    }

    pub(crate) fn unexpected(&self, wanted: &str) -> Fault {
        let may_be_secret = self.fault("").may_be_secret();
        let found = match self.value {
            None => {
                let problem = format!("missing key `{}`", self.key().unwrap_or_default());
                return self.fault(problem).with_remedy(format!("add it, as {wanted}"));
            }
            Some(Value::String(_)) if may_be_secret => "a string".to_owned(),
            Some(Value::Number(_)) if may_be_secret => "a number".to_owned(),
            Some(Value::String(text)) => format!("the string {}", quoted(text)),
            Some(Value::Array(_)) => "an array".to_owned(),
            Some(Value::Object(_)) => "an object".to_owned(),
            Some(scalar) => scalar.to_string(),
        };
        let fault = self.fault(format!("expected {wanted}, found {found}"));
        if self.value().is_null() && self.key().is_some() {
            return fault.advise("give the key a value, or leave it out");
        }
        fault
    }
}

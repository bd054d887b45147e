//! Runs the JavaScript body of a Tidemill job in QuickJS.

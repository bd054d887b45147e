use tidemill_sandbox::check;

#[test]
fn accepts_the_inside_of_an_async_function() {
    for source in [
        "return;",
        "return 1; // done",
        "const rows = await ctx.api.object('a').find({}); return { n: rows.length };",
        "if (arguments.length) { return new.target; }",
        "\u{feff}const a = 1;\r\nreturn a;\r\n",
        "while (true) {}",
    ] {
        assert_eq!(check(source), Ok(()), "{source}");
    }
}

#[test]
fn positions_are_relative_to_the_source() {
    let error = check("const a = 1;\nconst b = ;\nreturn a;").unwrap_err();
    assert_eq!((error.line, error.column), (2, 11), "{error}");
    assert_eq!(check("import x from 'x';").unwrap_err().line, 1);

    let error = check("if (true) {\n  run();").unwrap_err();
    assert_eq!(error.line, 2);
    assert!(error.message.contains("end of the body"), "{error}");
}

#[test]
fn a_source_cannot_close_its_function() {
    for source in [
        "}); while (true) {} (function () {",
        "} while (true) {} {",
        "}, function () {",
        "} + function () {",
        "} let body; {",
        "}) } while (true) {} { (() => {",
    ] {
        assert!(check(source).is_err(), "{source}");
        assert_eq!(check("return {};"), Ok(()));
    }
}

#[test]
fn deep_nesting_is_refused() {
    assert!(check(&format!("return {}1{}", "[".repeat(100_000), "]".repeat(100_000))).is_err());
}

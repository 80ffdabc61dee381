//! Misuses that must not compile. Beside each case lies the compiler's whole message for it.
//!
//! When a new compiler words one differently, `TRYBUILD=overwrite` renews those files. The table
//! below then still holds each case to its own reason.

const MISUSES: &[(&str, &str)] = &[
    ("read_in_flight", "error[E0503]"),
    ("buffer_dies_early", "error[E0597]: `buffer` does not live long enough"),
    ("view_across_phase", "error[E0502]: cannot borrow `array` as mutable"),
    ("slice_escapes_phase", "error[E0521]: borrowed data escapes outside of closure"),
    ("array_twice_in_phase", "error[E0499]: cannot borrow `array` as mutable more than once"),
    ("word_across_phase", "error[E0502]: cannot borrow `words` as mutable"),
    ("slice_across_exchange", "error[E0502]: cannot borrow `cells` as mutable"),
    ("put_to_subdomain", "From<&Subdomain<'_, u8>>` is not satisfied"),
    ("item_escapes_handler", "error[E0521]: borrowed data escapes outside of closure"),
    ("sender_escapes_exchange", "error[E0521]: borrowed data escapes outside of closure"),
    ("exchange_in_exchange", "error[E0499]: cannot borrow `channel` as mutable more than once"),
    ("handler_of_one_thread", "error[E0277]: `Cell<u8>` cannot be shared between threads safely"),
    ("pointer_as_item", "error[E0277]: the trait bound `Box<u8>: "),
    ("batch_reads_its_results", "error[E0502]: cannot borrow `next` as immutable"),
    ("context_shared", "MakeOneCtxPerThread + 'static)` cannot be shared between threads safely"),
    ("handle_outlives_job", "error: lifetime may not live long enough"),
    ("thread_outlives_job", "error[E0521]: borrowed data escapes outside of closure"),
    ("free_behind_a_handle", "error[E0133]: call to unsafe function"),
];

#[test]
fn each_misuse_is_refused_for_its_own_reason() {
    let cases = trybuild::TestCases::new();
    for (name, _) in MISUSES {
        cases.compile_fail(format!("cases/{name}.rs"));
    }
    // This compiles them.
    drop(cases);
    for (name, reason) in MISUSES {
        let message = std::fs::read_to_string(format!("cases/{name}.stderr")).unwrap();
        let errors: Vec<_> = message.lines().filter(|line| line.starts_with("error")).collect();
        assert!(
            !errors.is_empty() && errors.iter().all(|line| line.contains(reason)),
            "{name}: {message}"
        );
    }
}

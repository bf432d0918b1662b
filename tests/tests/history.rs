//! A short run of the history checker. It needs both cores, so it has a binary of its own.

#[test]
fn a_short_history_under_every_single_server_fault_has_no_violation() {
    let run = std::process::Command::new(env!("CARGO_BIN_EXE_checker")).output().unwrap();
    let [out, errors] = [&run.stdout, &run.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(run.status.success(), "{out}{errors}");
}

//! `oxshmem run`, with shells for PEs.

use std::os::unix::process::ExitStatusExt;

use super::*;

#[test]
fn each_pe_gets_its_rank_and_each_job_its_own_token() {
    let job = || stdout(with_script("run -np 3", "echo $OXSHMEM_JOB $OXSHMEM_RANK/$OXSHMEM_SIZE"));
    let (first, second) = (job(), job());
    let token = first.split(' ').next().unwrap();
    assert_eq!(sorted(&first), [0, 1, 2].map(|rank| format!("{token} {rank}/3")));
    assert!(!second.contains(token), "{second}");
}

#[test]
fn the_programs_arguments_reach_it_as_typed() {
    let words = ["-np", "-n", "--help", ":", "a b", "$HOME", "", "--"];
    for per_node in ["2", "1"].into_iter().take(if cfg!(feature = "mpi") { 2 } else { 1 }) {
        // One write for each line, or the PEs' lines could mix.
        let mut command = with_script("run --grace 5 -np 2", r#"echo "$(printf '[%s]' "$@")""#);
        command.arg("sh").args(words).env("OXSHMEM_PES_PER_NODE", per_node);
        let line = words.map(|word| format!("[{word}]")).concat();
        assert_eq!(sorted(&stdout(command)), [&line, &line]);
    }
}

#[test]
fn pes_get_cores_of_their_own_within_the_allowed_set() {
    let show = "sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status";
    let all = stdout(shell(show));
    let twice = all.repeat(2);
    assert_eq!(stdout(with_script("run -n 2 --bind none", show)), twice);
    let bound = stdout(with_script("run -n 2", show));
    let bound = sorted(&bound);
    assert_eq!(bound[0] != bound[1], all.contains([',', '-']), "{bound:?} of {all}");

    let last = all.trim().rsplit([',', '-']).next().unwrap();
    let confined = stdout(shell(&format!("taskset -c {last} \"$0\" run -n 2 {show}")));
    assert_eq!(sorted(&confined), [last, last]);
}

#[test]
fn pes_take_the_listed_gpus_in_turn() {
    let gpus = stdout(with_script("run -n 3 --gpus 2,5", "echo $OXSHMEM_RANK $OXSHMEM_GPU"));
    assert_eq!(sorted(&gpus), ["0 2", "1 5", "2 2"]);
}

#[test]
fn lines_stay_whole_and_nothing_is_lost() {
    let script = "r=$OXSHMEM_RANK; printf a$r; sleep 0.1; echo b$r; seq -f \"$r %g\" 30000
                  head -c 300000 /dev/zero | tr '\\0' $r; echo; echo e$r >&2; printf end$r";
    let outcome = finish(with_script("run -n 3", script));
    assert_eq!(sorted(&outcome.stderr), ["e0", "e1", "e2"]);
    let one = |r: usize| {
        let numbers: String = (1..=30000).map(|n| format!("{r} {n}\n")).collect();
        format!("a{r}b{r}\n{numbers}{}\nend{r}\n", r.to_string().repeat(300_000))
    };
    assert!(sorted(&outcome.stdout) == sorted(&[0, 1, 2].map(one).concat()));
}

#[test]
fn output_and_errors_keep_their_order_where_they_meet() {
    let pe =
        "[ $OXSHMEM_RANK = 1 ] || for n in $(seq 1 2 200); do echo $n >&2; echo $((n + 1)); done";
    let both = stdout(shell(&format!("\"$0\" run -n 2 sh -c '{pe}' 2>&1")));
    assert_eq!(both, stdout(shell("seq 200")));
}

#[test]
fn only_pe_0_reads_standard_input() {
    let read = stdout(shell("echo hello | \"$0\" run -n 2 sh -c 'echo $OXSHMEM_RANK $(cat)'"));
    assert_eq!(sorted(&read), ["0 hello", "1"]);
}

#[test]
fn a_reader_that_leaves_ends_the_job_and_a_full_disk_fails_it() {
    assert_eq!(stdout(shell("\"$0\" run -n 2 yes | head -n 1")), "y\n");
    finish(shell("\"$0\" run -n 2 echo x >/dev/full")).assert_failed_with(&["No space left"]);
}

#[test]
fn the_job_fails_as_the_pe_at_fault_did_and_names_it_once() {
    for (script, status, message) in [
        ("[ $OXSHMEM_RANK != 2 ] || { sleep 0.3; exit 3; }", 3, "PE 2 exited with status 3"),
        ("[ $OXSHMEM_RANK != 1 ] || exit 7; exec sleep 600", 7, "PE 1 exited with status 7"),
        ("[ $OXSHMEM_RANK = 0 ] || exit 1; exit 5", 5, "PE 0 exited with status 5"),
        (
            "[ $OXSHMEM_RANK != 1 ] || kill -9 $$; trap '' TERM; sleep 600",
            137,
            "PE 1 was killed by signal 9 (Killed)",
        ),
    ] {
        let outcome = finish(with_script("run -n 3", script));
        assert_eq!(outcome.statuses[0].code(), Some(status), "{outcome}");
        assert_eq!(outcome.stderr, format!("oxshmem: {message}\n"));
    }
}

#[test]
fn signals_reach_every_pe() {
    let script = "trap 'echo usr1' USR1; trap 'echo term; exit 0' TERM; echo ready
                  while :; do sleep 0.05; done";
    let mut job = start(with_script("run -n 2 --grace 60", script));
    for (seen, next) in [("ready", Signal::USR1), ("usr1", Signal::TERM)] {
        job.wait_for(|job| job.stdout().matches(seen).count() == 2);
        signal(&job, next);
    }
    let outcome = job.finish();
    assert!(outcome.succeeded() && outcome.stdout.ends_with("term\nterm\n"), "{outcome}");
}

#[test]
fn no_process_outlives_an_interrupted_or_killed_launcher() {
    let stubborn = "trap '' INT TERM; setsid sleep 600 & echo $$; echo $!; wait";
    for ending in [Signal::INT, Signal::KILL] {
        let mut job = start(with_script("run -n 2 --grace 0.1", stubborn));
        job.wait_for(|job| job.stdout().lines().count() == 4);
        assert!(job.stdout().lines().all(is_alive));
        signal(&job, ending);
        job.wait_for(|job| !job.stdout().lines().any(is_alive));
        assert_eq!(job.finish().statuses[0].signal(), Some(ending.as_raw()));
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    for (script, status, words) in [
        ("\"$0\" run -n 0 true", 2, "above 0"),
        ("\"$0\" run -n 99999999 true", 2, "at most"),
        ("\"$0\" run -n 2", 2, "PROGRAM"),
        ("\"$0\" run -n 2 no-such-program", 127, "no-such-program"),
        ("\"$0\" run -n 2 ./Cargo.toml", 126, "not executable"),
        ("OXSHMEM_HEAP_SIZE=abc \"$0\" run -n 2 true", 1, "OXSHMEM_HEAP_SIZE"),
        ("OXSHMEM_PES_PER_NODE=1 \"$0\" run -n 2 --mpirun ./none true", 1, "--mpirun"),
        ("ulimit -n 20; \"$0\" run -n 30 sleep 600", 126, "ulimit -n"),
    ] {
        let outcome = finish(shell(script));
        outcome.assert_failed_with(&[words]);
        assert_eq!(outcome.statuses[0].code(), Some(status), "{outcome}");
    }
}

#[test]
#[cfg_attr(not(feature = "mpi"), ignore = "needs the mpi feature")]
fn a_program_that_calls_mpi_gets_mpirun_and_its_usual_flags() {
    let args = "run --mpi --oversubscribe --allow-run-as-root -x A=b=c -x HOME -np 3";
    let ranks = stdout(with_script(args, "echo $OMPI_COMM_WORLD_RANK$PMI_RANK $A"));
    assert_eq!(sorted(&ranks), ["0 b=c", "1 b=c", "2 b=c"]);
    let failed = finish(with_script("run --mpi -n 2", "exit 3"));
    assert_eq!(failed.statuses[0].code(), Some(3), "{failed}");
}

#[test]
fn on_a_terminal_pes_see_one_and_prompts_show_before_their_line_ends() {
    let job = "\"$0\" run -n 2 sh -c '[ -t 1 ] && printf \"prompt> \"; exec sleep 600'";
    let mut command = Command::new("script");
    command.args(["-qc", &job.replace("$0", "$OXSHMEM"), "/dev/null"]).env("OXSHMEM", OXSHMEM);
    start(command).wait_for(|job| job.stdout().matches("prompt> ").count() == 2);
}

#[test]
fn mpiruns_spellings_are_accepted() {
    let show = "sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status";
    let cpus = |args: &str| sorted(&stdout(with_script(&format!("run {args}"), show))).join(" ");
    let (bound, free) = (cpus("-n 2"), cpus("-n 2 --bind none"));
    for (args, expected) in [
        ("-np=2", &bound),
        ("--np=2 --bind-to none", &free),
        ("-n 2 --bind None --mps OFF", &free),
        ("-bind-to none -map-by numa -np 2", &free),
        ("--map-by ppr:2:node:PE=1 --bind-to=CORE:overload-allowed -np 2", &bound),
        ("--map-by :OVERSUBSCRIBE -n 2", &bound),
    ] {
        assert_eq!(&cpus(args), expected, "{args}");
    }
    finish(oxshmem("run -n 2 --bind-to cor true")).assert_failed_with(&["--bind-to", "core"]);
    finish(oxshmem("run -n 2 --map-by ./program true")).assert_failed_with(&["--map-by", "socket"]);
}

#[test]
fn a_second_program_is_refused_unless_the_colon_is_the_programs_own() {
    for second in ["-n 1 b", "-np 1 b", "-np=1 b", "-n1 b", "-x A=1 -np 2 b"] {
        let outcome = finish(oxshmem(&format!("run -n 1 echo a : {second}")));
        outcome.assert_failed_with(&["one program", "`--`"]);
        assert_eq!(outcome.stdout, "");
    }
    assert_eq!(stdout(oxshmem("run -n 1 -- echo a : -n 1 b")), "a : -n 1 b\n");
    assert_eq!(stdout(oxshmem("run -n 1 echo a -d : -f 1 :")), "a -d : -f 1 :\n");
}

#[test]
fn oshrun_gives_its_version_and_runs_a_job_script_s_line() {
    let folder = tempfile::tempdir().unwrap();
    let oshrun = folder.path().join("oshrun");
    std::fs::copy("../capi/share/oshrun.in", &oshrun).unwrap();
    std::os::unix::fs::symlink(OXSHMEM, folder.path().join("oxshmem")).unwrap();
    let run = |args: &str| {
        let mut command = Command::new("sh");
        command.arg(&oshrun).args(args.split(' '));
        stdout(command)
    };
    assert_eq!(run("--version"), concat!("oxshmem ", env!("CARGO_PKG_VERSION"), "\n"));
    assert_eq!(
        run("-np=2 --map-by core --bind-to core echo x --version"),
        "x --version\n".repeat(2)
    );
}

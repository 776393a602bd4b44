//! The program behind `cargo sim`.

fn main() -> std::process::ExitCode {
    stormbox_sim::cli::main()
}

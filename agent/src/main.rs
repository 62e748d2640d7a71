fn main() -> std::process::ExitCode {
    nodepulse::cli::main()
}

fn main() -> std::process::ExitCode {
    aotc::cli::main()
}

fn main() -> std::process::ExitCode {
    pistar::main()
}

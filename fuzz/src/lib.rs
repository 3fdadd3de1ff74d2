//! Makes a fuzzer of a module of `ottla-fuzz`.

/// Now and then the mutator gives one of the module's samples, so a run needs no stored corpus.
#[macro_export]
macro_rules! fuzz {
    ($target:ident) => {
        static SAMPLES: std::sync::LazyLock<Vec<Vec<u8>>> =
            std::sync::LazyLock::new(ottla_fuzz::$target::samples);

        libfuzzer_sys::fuzz_target!(|input: &[u8]| ottla_fuzz::$target::run(input));

        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
            let (roll, choice) = (seed % 16, seed as usize / 16);
            let sample = &SAMPLES[choice % SAMPLES.len()];
            if roll > 0 || sample.len() > most {
                return libfuzzer_sys::fuzzer_mutate(data, size, most);
            }
            data[..sample.len()].copy_from_slice(sample);
            sample.len()
        });
    };
}

from benchmarks.sampling import main

main()

from trainback._record.launcher import main

main()

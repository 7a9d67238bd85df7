from synth.cli.main import main

raise SystemExit(main())

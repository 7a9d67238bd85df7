# Nobody is held out.
name: all

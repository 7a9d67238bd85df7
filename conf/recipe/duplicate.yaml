name: duplicate

"""The public functions of `synth`. They resolve names and defaults as the commands do, from conf/."""

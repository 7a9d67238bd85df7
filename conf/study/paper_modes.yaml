# Where the modes of the spiral paper's recipe come from: joint or separate MEMD, DCT bands, or a leak.
shared: experiment=paper cohort.stretch=250 model.balance=weights feed=streamed seed=range(200,210)
sweeps:
  - recipe=none,duplicate,recombine
  - decompose.before_split=true
  - decompose.joint=false align=index,ordered,assignment,k_cardinality,hierarchical
  - experiment=null recipe=recombine model=bilstm decompose=dct align=index
  # DBSCAN may put all modes in one slot, and eight donors then give only 56 distinct samples.
  - decompose.joint=false align=dbscan recipe=recombine,duplicate recipe.per_class=50

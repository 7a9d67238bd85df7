# The publisher's own train and test sides.
name: published

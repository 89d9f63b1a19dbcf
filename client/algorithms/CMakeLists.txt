# The collective algorithms, each a pure function that says what to send and receive in a round.
muster_folder(USES client/include)

# A member's side of a group: forming it, opening links to its peers, and agreeing on failures.
muster_folder(USES client/link client/node)

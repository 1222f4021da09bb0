"""ClassAd files. Plain values are read directly; HTCondor's `classad2`, slow to import, reads the rest."""

"""One module for each container or vendor layout. `registry.READERS` lists their readers."""

"""What the user does with profiles: create, show, set, mount, rename and delete them."""
